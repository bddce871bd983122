"""How often the 95% intervals of `fit` hold the truth, in samples that NumPy simulates."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import skillmodels_rs
from harness import Options, print_table, progress
from skillmodels import FactorSpec, ModelSpec, Normalizations

N_PERIODS = 3
LOADINGS, INTERCEPTS, MEAS_SDS = (1.0, 0.8, 1.2), (0.0, 0.3, -0.2), (0.5, 0.6, 0.7)
UPPER_CHOL = np.array([[0.8, 0.3], [0.0, 0.7]])
SHOCK_SDS = {"skill": 0.4, "home": 0.5}
HOME = {"skill": 0.1, "home": 0.6, "constant": 0.0}
LINEAR = {"skill": 0.7, "home": 0.25, "constant": 0.2}
TRANSLOG = LINEAR | {"skill ** 2": -0.1, "home ** 2": 0.05, "skill * home": 0.1}
# The share of the factors' initial variance and of their shocks' that a cluster has in common.
SHARED = 0.3


@dataclass(frozen=True)
class Study:
    skill: dict[str, float]
    """The coefficients of its transition."""
    n_obs: int = 1000
    n_clusters: int | None = None
    is_weighted: bool = False
    """Then those whose last score is low are only sampled half of the time."""
    n_treated: int = 0
    """The clusters that have the control "treated", which has no effect."""

    def spec(self) -> ModelSpec:
        def factor(name: str, transition: str) -> FactorSpec:
            return FactorSpec(
                measurements=(tuple(f"{name}{j}" for j in range(3)),) * N_PERIODS,
                normalizations=Normalizations(
                    loadings=({f"{name}0": 1},) * N_PERIODS,
                    intercepts=({f"{name}0": 0},) * N_PERIODS,
                ),
                transition_function=transition,
            )

        skill = factor("skill", "linear" if self.skill == LINEAR else "translog")
        factors = {"skill": skill, "home": factor("home", "linear")}
        return ModelSpec(factors, stagemap=(0, 0), controls=("treated",) * bool(self.n_treated))

    def truth(self) -> pd.Series:
        """Each free parameter once: both transitions are one stage."""
        values = {}
        for name, coefficients in {"skill": self.skill, "home": HOME}.items():
            values |= {("transition", 0, name, term): x for term, x in coefficients.items()}
            values["shock_sds", 0, name, "-"] = SHOCK_SDS[name]
            values["initial_states", 0, "mixture_0", name] = 0.0
            for t, j in np.ndindex(N_PERIODS, 3):
                values["meas_sds", t, f"{name}{j}", "-"] = MEAS_SDS[j]
                if self.n_treated:
                    values["controls", t, f"{name}{j}", "treated"] = 0.0
                if j > 0:
                    values["loadings", t, f"{name}{j}", name] = LOADINGS[j]
                    values["controls", t, f"{name}{j}", "constant"] = INTERCEPTS[j]
        entries = {"skill-skill": (0, 0), "home-skill": (0, 1), "home-home": (1, 1)}
        for name, at in entries.items():
            values["initial_cholcovs", 0, "mixture_0", name] = UPPER_CHOL[at]
        return pd.Series(values)

    def simulate(self, rng: np.random.Generator) -> pd.DataFrame:
        normals, cluster = rng.normal(size=(N_PERIODS, self.n_obs, 2)), np.arange(self.n_obs)
        if self.n_clusters:
            cluster %= self.n_clusters
            common = rng.normal(size=(N_PERIODS, self.n_clusters, 2))[:, cluster]
            normals = np.sqrt(1 - SHARED) * normals + np.sqrt(SHARED) * common
        path = [normals[0] @ UPPER_CHOL]
        for shocks in normals[1:] * list(SHOCK_SDS.values()):
            skill, home = path[-1].T
            terms = {"skill": skill, "home": home, "constant": 1, "skill * home": skill * home}
            terms |= {"skill ** 2": skill**2, "home ** 2": home**2}
            means = [sum(x * terms[term] for term, x in own.items()) for own in (self.skill, HOME)]
            path.append(np.column_stack(means) + shocks)
        signals = np.stack(path, axis=1)[..., None] * LOADINGS + INTERCEPTS
        scores = signals + rng.normal(size=signals.shape) * MEAS_SDS
        chance = np.where(scores[:, -1, 0, 0] < 0.3, 0.5 if self.is_weighted else 1, 1)
        data = pd.DataFrame(
            scores.reshape(-1, 6),
            pd.MultiIndex.from_product([range(self.n_obs), range(N_PERIODS)]),
            [f"{name}{j}" for name in SHOCK_SDS for j in range(3)],
        ).assign(weight=1 / chance.repeat(N_PERIODS), cluster=cluster.repeat(N_PERIODS))
        if self.n_treated:
            data["treated"] = 1.0 * (data["cluster"] < self.n_treated)
        return data[(rng.random(self.n_obs) < chance).repeat(N_PERIODS)]


STUDIES = {
    "linear": Study(LINEAR),
    "translog": Study(TRANSLOG),
    "clustered, weighted": Study(LINEAR, n_obs=1500, n_clusters=100, is_weighted=True),
    "4 treated clusters of 24": Study(LINEAR, n_obs=1200, n_clusters=24, n_treated=4),
    "6 clusters": Study(LINEAR, n_obs=1200, n_clusters=6),
}


def _replicate(study: Study, n_samples: int) -> tuple[pd.DataFrame, dict[str, pd.Series], int]:
    """Estimates less the truth, with a row for each sample, and each parameter's coverage by
    method. Fits that do not converge are counted, and stay in."""
    spec, truth, n_failed = study.spec(), study.truth(), 0
    design = {"cluster": "cluster"} if study.n_clusters else {}
    design |= {"weights": "weight"} if study.is_weighted else {}
    methods = ["robust", "cluster_robust"] if design else ["jacobian", "robust"]
    misses, covered = [], dict.fromkeys(methods, 0)
    for k in range(n_samples):
        data = study.simulate(np.random.default_rng(k))
        result = skillmodels_rs.fit(spec, data, progress=False, **design)
        for method in methods:
            table = result.summary(method).reindex(truth.index)
            covered[method] += truth.between(table["ci_lower"], table["ci_upper"]) / n_samples
        misses.append(table["value"] - truth)
        n_failed += not result.converged
    return pd.DataFrame(misses), covered, n_failed


def run(options: Options) -> None:
    n_samples, overall, by_term = 5 if options.quick else 1000, [], []
    for name, study in STUDIES.items():
        if not options.selects(name):
            continue
        progress(f"Coverage: {name}")
        misses, by_method, n_failed = _replicate(study, n_samples)
        biases = misses.mean() / misses.std()
        for method, covered in by_method.items():
            shares = (f"{x:.1%}" for x in (covered.mean(), covered.min(), covered.max()))
            overall.append([name, method, *shares, f"{biases.abs().max():.2f}", str(n_failed)])
        if study.n_treated:
            own = covered.xs("treated", level=3)
            shares = (f"{x:.1%}" for x in (own.mean(), own.min(), own.max()))
            overall.append(["the same, only the treatment's effects", method, *shares, "–", "–"])
        if study.skill == TRANSLOG:
            for term, value in TRANSLOG.items():
                at = "transition", 0, "skill", term
                figures = f"{misses[at].mean():+.4f}", f"{misses[at].std():.4f}"
                by_term.append([f"`{term}`", f"{value:g}", *figures, f"{covered[at]:.1%}"])
    header = ["data", "method", "mean", "lowest", "highest", "largest bias / sd", "not converged"]
    print_table(f"Coverage of 95% intervals in {n_samples} samples", header, overall)
    header = ["term", "truth", "bias", "sd", "coverage"]
    print_table("The translog's coefficients, with robust errors", header, by_term)
