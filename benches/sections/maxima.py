"""Whether default fits of random models end at a maximum, and at how high a one."""

import math
import warnings
from contextlib import suppress

import optimagic as om
import random_models
import skillmodels
import skillmodels_rs
from harness import Options, print_table, progress, verdict
from threadpoolctl import threadpool_limits

N_MODELS, MOST_GAIN = 100, 0.002
_TIGHT = {"convergence_ftol_rel": 0, "convergence_gtol_abs": 0, "stopping_maxfun": 150}


def _restarted(drawn: random_models.Drawn, result: skillmodels.CHSEstimationResult) -> float:
    """The highest value that optimagic finds from our estimate."""
    options = skillmodels.CHSEstimationOptions(start_params_strategy="none")
    inputs = skillmodels_rs.get_maximization_inputs(drawn.spec, drawn.data, chs_options=options)
    start, heights = inputs["params_template"].assign(value=result.params["value"]), []

    def recorded(params):
        value, gradient = inputs["loglike_and_gradient"](params)
        heights.append(value)
        return value, gradient

    # A point that is not finite ends the restart, but what it has gained still counts.
    with suppress(om.exceptions.UserFunctionRuntimeError):
        om.maximize(
            inputs["loglike"],
            start,
            "scipy_lbfgsb",
            fun_and_jac=recorded,
            constraints=inputs["constraints"],
            algo_options=_TIGHT,
            error_handling="continue",
        )
    return max(filter(math.isfinite, heights))


def _theirs(drawn: random_models.Drawn, strategy: str) -> float:
    """skillmodels' start values and optimiser, on our filter. A failure ends nowhere."""
    options = skillmodels.CHSEstimationOptions(start_params_strategy=strategy)
    with skillmodels_rs.accelerate(filter_only=True), suppress(Exception):
        result = skillmodels.estimate_chs(*drawn[:2], options, require_initial_anchors=False)
        return result.loglikelihood
    return -math.inf


def run(options: Options) -> None:
    rows, gains, successes, highs = [], [], [], []
    for seed in range(2 if options.quick else N_MODELS):
        if not options.selects(f"random{seed}"):
            continue
        drawn = random_models.draw(seed)
        with warnings.catch_warnings(action="ignore"), threadpool_limits(1, "blas"):
            with skillmodels_rs.accelerate():
                result = skillmodels.estimate_chs(*drawn[:2], require_initial_anchors=False)
            gain = _restarted(drawn, result) - result.loglikelihood if result.success else 0
            others = [] if options.ours_only else [_theirs(drawn, s) for s in ("spearman", "amn")]
        lead = result.loglikelihood - max(filter(math.isfinite, others), default=-math.inf)
        progress(f"Maxima: random{seed} {result.success}, gain {gain:.1e}, lead {lead:.3f}")
        gains.append(gain)
        successes += [result.success] * drawn.is_identified
        highs += [lead > -MOST_GAIN] * bool(others)
        if gain >= MOST_GAIN or not result.success or lead <= -MOST_GAIN:
            rows.append(
                [
                    f"random{seed}: {drawn.description}",
                    str(result.success),
                    f"{gain:.4f}",
                    f"{lead:.3f}",
                ]
            )
    print_table("Models that miss a target", ["model", "success", "restart", "lead"], rows)
    shares = {
        "identified ones that succeed": (successes, 0.98),
        "no lower than skillmodels": (highs, 0.95),
    }
    largest = max(gains, default=0)
    summary = [
        ["largest gain of a restart", f"{largest:.1e}", verdict(largest < MOST_GAIN, "0.002")]
    ]
    summary += [
        [name, f"{sum(own)} of {len(own)}", verdict(sum(own) >= goal * len(own), f"{goal:.0%}")]
        for name, (own, goal) in shares.items()
        if own
    ]
    print_table("Random models", ["measure", "value", "target"], summary)
