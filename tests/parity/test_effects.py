"""Effects, marginal products and reliabilities."""

import functools

import investments
import jax.numpy as jnp
import numpy as np
import pandas as pd
import panels
import pytest
import skillmodels_rs
from child_process import run_python
from panels import CES, fit, ids, said
from skillmodels import AnchoringSpec
from skillmodels.common.decorators import register_params

pytestmark = pytest.mark.filterwarnings("ignore::skillmodels_rs.FitWarning")

NAMES, SHIFT = ["skill", "home"], {("home", 0): 1.0}


def _curved(skill, home):
    return 0.1 + 0.6 * skill + 0.3 * home - 0.1 * skill**2 + 0.15 * skill * home


@functools.cache
def _fitted(transition="linear", **options):
    return fit(panels.spec(transition, **options), panels.simulate(technology=_curved))


def _slopes(params, t):
    return params["transition"][t].unstack().loc[NAMES, NAMES].to_numpy()


def _assert_same_table(found, expected, tolerance=1e-6):
    np.testing.assert_allclose(found.iloc[:, :4], expected.iloc[:, :4], tolerance, 1e-10)


def test_linear_effects_and_marginal_products_are_their_closed_forms():
    result = _fitted()
    expected = result.derive(
        lambda p: np.r_[0, 1, _slopes(p, 0)[:, 1], _slopes(p, 1) @ _slopes(p, 0)[:, 1]]
    )
    found = result.effects(SHIFT)
    assert found.index.tolist() == [(t, name) for t in range(3) for name in NAMES]
    _assert_same_table(found, expected)
    _assert_same_table(
        result.marginal_products(),
        result.derive(lambda p: np.ravel([_slopes(p, 0), _slopes(p, 1)])),
    )


def test_reliabilities_of_a_mixture_with_an_observed_factor_are_their_closed_forms():
    data = panels.simulate(n_periods=2).assign(w=lambda own: 1.0 + ids(own) % 3)
    data[list(panels.SKILL)] += 3.0 * (ids(data) % 4 == 0)[:, None]
    data["income"] = np.random.default_rng(1).normal(2, 1, len(data))
    result = fit(
        panels.spec(n_periods=2, n_mixtures=2, observed_factors=("income",)), data, weights="w"
    )
    income = np.cov(data["income"][:, 0], aweights=data["w"][:, 0], ddof=0)

    def closed_form(p):
        shares, means = (
            p["mixture_weights"].to_numpy(),
            p["initial_states"].to_numpy().reshape(2, 2),
        )
        roots = [
            np.array([[a, 0], [b, c]]) for a, b, c in p["initial_cholcovs"].to_numpy().reshape(2, 3)
        ]
        first = np.cov(means.T, aweights=shares, ddof=0) + sum(
            w * x @ x.T for w, x in zip(shares, roots, strict=True)
        )
        second = np.diag(_slopes(p, 0) @ first @ _slopes(p, 0).T) + p["shock_sds"].to_numpy() ** 2
        second = second + income * p["transition"].xs("income", level=2).to_numpy() ** 2
        signals = p["loadings"].to_numpy() ** 2 * np.r_[first.diagonal(), second].repeat(3)
        return signals / (signals + p["meas_sds"].to_numpy() ** 2)

    _assert_same_table(result.reliabilities(), result.derive(closed_form), 1e-5)


def _in_numpy(transition, p, normals):
    """The effect on skill in period 2, and the marginal product of home in period 1."""

    def step(t, x):
        c = p["transition"][t]["skill"]
        if transition == CES:
            skill = c["constant"] + np.log(np.exp(c["phi"] * x) @ c[NAMES]) / c["phi"]
        else:
            skill = np.c_[x, x**2, x.prod(axis=1), x[:, 0] ** 0] @ c
        home = x @ p["transition"][t]["home"][NAMES] + p["transition"][t]["home"]["constant"]
        return np.c_[skill, home] + normals[t + 1] * p["shock_sds"][t].to_numpy()

    a, b, c = p["initial_cholcovs"]
    first = p["initial_states"].to_numpy() + normals[0] @ [[a, b], [0, c]]
    second, unit = step(0, first), np.array([0, 1])
    effect = step(1, step(0, first + unit)) - step(1, second)
    return np.array(
        [effect, (step(1, second + 1e-4 * unit) - step(1, second - 1e-4 * unit)) / 2e-4]
    )[..., 0].mean(axis=1)


@pytest.mark.parametrize("transition", ["translog", CES])
def test_curved_models_agree_with_numpy_and_the_bootstrap(transition):
    result, normals = _fitted(transition), np.random.default_rng(0).normal(size=(3, 200_000, 2))
    found = pd.DataFrame(
        [result.effects(SHIFT).loc[2, "skill"], result.marginal_products().loc[1, "skill", "home"]]
    )
    errors = found["standard_error"].to_numpy()
    assert (
        np.abs(found["value"] - _in_numpy(transition, result.params["value"], normals))
        < 0.1 * errors
    ).all()
    drawn = result.bootstrap(150).derive(lambda p: _in_numpy(transition, p, normals[:, :3000]))
    np.testing.assert_allclose(drawn["standard_error"], errors, rtol=0.2)


def test_with_a_control_function_the_effect_is_the_causal_one():
    spec = investments.spec()
    result = fit(
        spec,
        investments.simulate(20_000),
        constraints=skillmodels_rs.control_function_constraints(spec),
    )
    effect, response = investments.EFFECT, investments.RESPONSE
    expected = [
        0,
        1,
        effect,
        response * effect,
        effect * (investments.PERSISTENCE + response * effect),
    ]
    found = result.effects({("inv", 0): 1.0})
    assert ((found["value"] - expected).abs() <= 3 * found["standard_error"] + 1e-12).all()
    assert found["standard_error"].max() < 0.02
    product = result.marginal_products().loc[0, "skill", "inv"]
    np.testing.assert_allclose(product, found.loc[1, "skill"], rtol=1e-6)
    plain, shifted = (
        result.simulate(shifts=own)["skill"][:, 1].mean() for own in (None, {("inv", 0): 1.0})
    )
    assert shifted - plain == pytest.approx(product["value"])
    assert result.effects({("income", 0): 1.0}).loc[(0, "inv"), "value"] == pytest.approx(
        0.6, abs=0.02
    )


def test_an_effect_through_an_unidentified_lag_is_nan():
    result = fit(panels.cnlsy_spec("linear", is_endogenous=True), panels.cnlsy())
    table, warned = said(result.effects, {("skills", 0): 1.0})
    assert table.loc[0, "inv"].isna().all()
    assert "unidentified" in warned
    assert result.effects({("inv", 0): 1.0}).loc[1, "skills"].notna().all()


def test_anchored_effects_are_in_the_outcomes_units():
    data = panels.simulate()
    data["wage"] = np.random.default_rng(1).normal(10 + 3 * data["skill"])
    anchoring = AnchoringSpec({"skill": "wage"}, free_constant=True, free_loadings=True)
    result = fit(panels.spec(anchoring=anchoring), data)
    p = result.params["value"]
    scale, constant = (
        p["loadings", 1, "wage_skill", "skill"],
        p["controls", 1, "wage_skill", "constant"],
    )
    plain, anchored = (
        result.effects(SHIFT, anchored=own).loc[(1, "skill"), "value"] for own in (False, True)
    )
    assert anchored == pytest.approx(scale * plain) == p["transition", 0, "skill", "home"]
    assert result.marginal_products(anchored=True).loc[
        (1, "skill", "skill"), "value"
    ] == pytest.approx(p["transition", 1, "skill", "skill"])
    np.testing.assert_allclose(
        result.states(anchored=True)["skill"][:, 1],
        constant + scale * result.states()["skill"][:, 1],
    )


@register_params(params=["skill", "inv", "square", "constant"])
def fused(skill, inv, params):
    return (
        params["constant"]
        + params["skill"] * skill
        + (params["inv"] + params["square"] * inv) * inv
    )


@register_params(params=fused.__registered_params__)
def unfused(skill, inv, params):
    return fused(jnp.sort(jnp.stack([skill, skill + 1]))[0], inv, params)


def test_an_unfused_transition_gives_the_same():
    found, start = [], None
    for function in fused, unfused:
        spec = investments.spec().with_transition_functions({"skill": function, "inv": "linear"})
        result = fit(
            spec,
            investments.simulate(300),
            start_params=start,
            constraints=skillmodels_rs.control_function_constraints(spec),
        )
        start, shifts = result.params, {("inv", 0): 1.0, ("income", 1): 0.5}
        tables = (
            result.effects(shifts, method="jacobian"),
            result.marginal_products(method="jacobian"),
        )
        found.append(
            [
                *tables,
                result.reliabilities(method="jacobian"),
                result.simulate(5, shifts=shifts).fillna(0),
            ]
        )
    for ours, theirs in zip(*found, strict=True):
        _assert_same_table(ours, theirs)


def test_the_same_bits_on_any_number_of_threads():
    script = """
        import panels
        fit = panels.fit(panels.spec("translog"), panels.simulate())
        result = fit.effects({("home", 0): 1.0}), fit.reliabilities(), fit.simulate(5000)
    """
    runs = (run_python(script, RAYON_NUM_THREADS=n, OPENBLAS_NUM_THREADS=n) for n in (1, 3))
    for one, three in zip(*runs, strict=True):
        pd.testing.assert_frame_equal(one, three, check_exact=True)


@pytest.mark.parametrize(
    ("shifts", "kind", "named"),
    [
        ({("hom", 0): 1}, ValueError, "'hom'"),
        ({("home", 3): 1}, ValueError, "period 3"),
        ({("home", -1): 1}, ValueError, "period -1"),
        ({("home", 0): np.nan}, ValueError, "nan"),
        ({"home": 1}, TypeError, "period"),
    ],
)
def test_a_bad_shift_is_named(shifts, kind, named):
    with pytest.raises(kind, match=f"`shifts`.*{named}"):
        _fitted().effects(shifts)


def test_leavers_without_an_observed_factor_need_data():
    data = panels.simulate().rename(columns={"home": "income"})
    result = fit(panels.spec(observed_factors=("income",)), data.drop([(0, 1), (0, 2)]))
    with pytest.raises(ValueError, match=r"'income'.*`data`"):
        result.effects(SHIFT)
    assert result.effects(SHIFT, data=data[["income"]]).notna().loc[2].all(axis=None)
