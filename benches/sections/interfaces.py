"""The other ways to call the likelihood, and the paths that are off the fastest one."""

from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import skillmodels
import skillmodels_rs
from contenders import gradient_call, maximization_inputs
from harness import (
    OURS,
    SKILLMODELS,
    Call,
    Options,
    Race,
    Target,
    measure,
    number,
    once,
    print_table,
    print_targets,
    progress,
    verdict,
)
from jax.scipy.special import gammaln
from models import Design
from skillmodels.common.decorators import register_params
from skillmodels.common.state_ranges import create_state_ranges
from workloads import NO_SEEDING, WORKLOADS, Workload, ageing, chs, cnlsy, translog6

CLIPPED = replace(NO_SEEDING, clipping_lower_bound=-5.0)
# In gradients: for each parameter, and apart from building the frames.
HESSIAN_GOAL, STATES_GOAL = 3, 10


@register_params(params=["f0", "f1", "constant"])
def unfusable(f0: jax.Array, f1: jax.Array, params: dict[str, jax.Array]) -> jax.Array:
    return params["constant"] + params["f0"] * f0 + params["f1"] * gammaln(2 + f1**2)


def _swapped(contender: str, *, predict_only: bool = False) -> Any:
    return skillmodels_rs.accelerate(predict_only) if contender == OURS else nullcontext()


def _gradient(contender: str, workload: Workload, options: Any, predict_only: bool = False) -> Call:
    with _swapped(contender, predict_only=predict_only):
        inputs = skillmodels.get_maximization_inputs(*workload[:2], chs_options=options)
    return partial(inputs["loglike_and_gradient"], workload[2])


def _states(contender: str, workload: Workload) -> Any:
    with _swapped(contender):
        tables = skillmodels.get_individual_states_from_params(*workload)
    return tables["anchored_states"]["states"].to_numpy()


def _in_jax(contender: str, workload: Workload) -> Call:
    if contender != OURS:
        return gradient_call(contender, workload)
    loglikeobs = skillmodels_rs.make_loglikeobs(*workload[:2])
    function = jax.jit(jax.value_and_grad(lambda params: loglikeobs(params).sum()))
    return partial(function, jax.device_put(workload[2]["value"].to_numpy()))


def _debug(contender: str, workload: Workload) -> Call:
    debug_loglike = maximization_inputs(contender, workload)["debug_loglike"]
    return lambda: debug_loglike(workload[2])["filtered_states"].to_numpy()


def _cases() -> Iterator[tuple[str, Any]]:
    """Each case's name, and the function from a contender to its call."""
    large, small = chs(), cnlsy()
    yield "chs, gradient of `make_loglikeobs` under `jit`", lambda c: _in_jax(c, large)
    yield "chs, gradient with `predict_only`", lambda c: _gradient(c, large, NO_SEEDING, True)
    yield "translog6, the same", lambda c: _gradient(c, translog6(), NO_SEEDING, True)
    yield "cnlsy, gradient with active clipping", lambda c: _gradient(c, small, CLIPPED)
    unfused = Design(4000, (unfusable, "linear", "linear"), n_periods=6)
    yield "3 factors, gradient step by step", lambda c: gradient_call(c, unfused())
    yield "cnlsy, `debug_loglike`", lambda c: _debug(c, small)
    yield "cnlsy, state extraction", lambda c: partial(_states, c, small)


def _hessians(options: Options) -> None:
    rows = []
    for name in ["cnlsy"] if options.quick else ["chs", "cnlsy", "linear4"]:
        if not options.selects(f"{name}, Hessian"):
            continue
        progress(f"Hessian: {name}")
        workload = WORKLOADS[name]()
        inputs, params = maximization_inputs(OURS, workload), workload[2]
        gradient, hessian = (
            measure(partial(inputs[key], params), options.budget).seconds
            for key in ("loglike_and_gradient", "hessian")
        )
        cost = hessian / gradient / len(params)
        goal = verdict(cost <= HESSIAN_GOAL, str(HESSIAN_GOAL))
        rows.append([name, str(len(params)), number(1e3 * hessian), number(cost), goal])
    print_table("The Hessian", ["case", "parameters", "ms", "gradients for each", "target"], rows)


def _large_states(options: Options) -> None:
    n_obs = 200 if options.quick else 17_776
    progress("State extraction: ageing")
    spec, data, params = workload = ageing(n_obs)
    gradient = measure(gradient_call(OURS, workload), options.budget).seconds
    with _swapped(OURS):
        call = partial(skillmodels.get_individual_states_from_params, spec, data, params)
        timing = measure(call, options.budget)

    def build_frames() -> None:
        for table in timing.result.values():
            create_state_ranges(table["states"].copy(), tuple(spec.factors))

    frames = once(build_frames).seconds
    cost = (timing.seconds - frames) / gradient
    times = (number(1e3 * seconds) for seconds in (timing.seconds, frames, gradient))
    print_table(
        "State extraction, with its set-up (ms)",
        ["case", "all", "frames", "one gradient", "the rest in gradients", "target"],
        [
            [
                f"ageing({n_obs})",
                *times,
                number(cost),
                verdict(cost <= STATES_GOAL, str(STATES_GOAL)),
            ]
        ],
    )


def run(options: Options) -> None:
    race = Race("Other interfaces and paths", options)
    for case, build in _cases():
        if options.selects(case):
            race.run(case, {name: build(name) for name in options.contenders(tuned=False)})
    race.print()
    print_targets(race.title, [Target("over skillmodels", race.speedups(SKILLMODELS), 1)])
    _hessians(options)
    if options.selects("ageing, state extraction"):
        _large_states(options)
