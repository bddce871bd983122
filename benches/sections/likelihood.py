"""The whole likelihood, called on a DataFrame as optimagic calls it."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import jax
from contenders import maximization_inputs
from harness import (
    OURS,
    SKILLMODELS,
    TUNED,
    Options,
    Race,
    Target,
    largest_error,
    measure,
    number,
    once,
    print_table,
    print_targets,
    progress,
)
from models import MODELS
from workloads import WORKLOADS, Workload

QUICK = "cnlsy", "pilot2"
LARGE = 1000
# Their gradients take the shortcut of linear models.
CONDENSED = "chs_linear", "register1"
PLOT = Path(__file__).parents[2] / "docs" / "speedup.svg"


class _Results:
    def __init__(self, options: Options) -> None:
        self.options = options
        self.gradient = Race("`loglike_and_gradient`", options)
        self.value = Race("`loglike`", options, tolerance=1e-10)
        self.first = Race("Set-up and first `loglike_and_gradient`", options)
        self.shapes: list[list[str]] = []
        self.scores: list[list[str]] = []
        self.large: list[str] = []

    def add(self, name: str, workload: Workload) -> None:
        progress(f"Likelihood: {name}")
        spec, data, params = workload
        n_obs, n_periods = (level.size for level in data.index.levels)
        sizes = n_obs, n_periods, len(spec.factors), spec.n_mixtures, len(params)
        self.shapes.append([name, *(f"{size:,}" for size in sizes)])
        if n_obs >= LARGE:
            self.large.append(name)

        budget = 2 * self.options.budget
        gradients, values, firsts = {}, {}, {}
        for contender in self.options.contenders(tuned=n_obs >= LARGE):
            setup = once(partial(maximization_inputs, contender, workload))
            inputs = setup.result
            timing = measure(partial(inputs["loglike_and_gradient"], params), budget)
            gradients[contender] = timing
            firsts[contender] = timing._replace(seconds=setup.seconds + timing.first_seconds)
            # Tuned JAX would need a second, slow compilation for the value alone.
            if contender != TUNED or self.options.full:
                values[contender] = measure(partial(inputs["loglike"], params), budget)
            if contender == OURS:
                scores = measure(partial(inputs["scores"], params), budget)
                error = largest_error(scores.result.sum(axis=0), timing.result[1])
                self.scores.append(
                    [
                        name,
                        number(1e3 * scores.seconds),
                        number(scores.seconds / timing.seconds, "×"),
                        self.options.check(f"scores: {name}", error, 1e-9),
                    ]
                )
        self.gradient.add(name, gradients)
        self.value.add(name, values)
        self.first.add(name, firsts)

    def _targets(self) -> Iterator[Target]:
        speedups, large = self.gradient.speedups, f"{LARGE:,} or more individuals"
        plain = {name: x for name, x in speedups(SKILLMODELS).items() if name not in CONDENSED}
        yield Target("gradient, over skillmodels, without the linear shortcut", plain, 1, 330)
        yield Target(f"the same, {large}", speedups(SKILLMODELS, self.large), 170)
        yield Target(f"gradient, over tuned JAX, {large}", speedups(TUNED, self.large), 22)
        yield Target("value, over skillmodels", self.value.speedups(SKILLMODELS), 1)
        yield Target("first call, over skillmodels", self.first.speedups(SKILLMODELS), 1)

    def print(self) -> None:
        sizes = "individuals", "periods", "factors", "mixtures", "parameters"
        print_table("Models", ["model", *sizes], self.shapes)
        for race in (self.gradient, self.value, self.first):
            race.print()
        header = ["case", OURS, "time over our gradient's", "difference of the sum"]
        print_table("`scores` (ms)", header, self.scores)
        print_targets("Likelihood, against the targets", self._targets())


def _plot(race: Race) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    ours = race.speedups(SKILLMODELS)
    names = sorted(ours, key=ours.__getitem__)
    tuned = {name: ours[name] / gain for name, gain in race.speedups(TUNED).items()}
    figure = Figure(figsize=(7, 1.4 + 0.26 * len(names)), layout="constrained")
    axes = figure.subplots()
    axes.plot([ours[name] for name in names], names, "o", label="skillmodels-rs")
    axes.plot(list(tuned.values()), list(tuned), "s", color="grey", label=TUNED)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xscale="log", xlabel="Speed-up of loglike_and_gradient over skillmodels")
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.grid(alpha=0.3)
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    # Text stays text and ids stay fixed, which keeps the file and its diffs small.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "speedup"}):
        figure.savefig(PLOT, metadata={"Date": None})


def run(options: Options) -> None:
    results = _Results(options)
    for name, build in (WORKLOADS | MODELS).items():
        if options.selects(name) and (options.only or not options.quick or name in QUICK):
            results.add(name, build())
            jax.clear_caches()
    results.print()
    if options.plot and results.gradient.speedups(SKILLMODELS):
        _plot(results.gradient)
