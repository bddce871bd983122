"""Timing, checks that the contenders agree, and Markdown tables."""

import math
import statistics
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np

SKILLMODELS, TUNED, OURS = "skillmodels", "tuned JAX", "ours"
BASELINES = SKILLMODELS, TUNED

Call = Callable[[], Any]
T = TypeVar("T")


@dataclass(frozen=True)
class Options:
    """The command line's choices, and the cases whose contenders disagreed."""

    only: Sequence[str] = ()
    quick: bool = False
    full: bool = False
    ours_only: bool = False
    plot: bool = False
    disagreements: list[str] = field(default_factory=list)

    @property
    def budget(self) -> float:
        """Seconds to spend on repeating one call."""
        return 0.03 if self.quick else 0.15

    def selects(self, case: str) -> bool:
        """Whether some `--only` name's words all occur in the case's name."""
        words = set(case.replace(",", " ").split())
        return not self.only or any(
            set(name.replace(",", " ").split()) <= words for name in self.only
        )

    def contenders(self, *, tuned: bool = True) -> list[str]:
        """Ours comes first, so that it never profits from caches that others fill."""
        if self.ours_only:
            return [OURS]
        return [OURS, SKILLMODELS, TUNED] if tuned or self.full else [OURS, SKILLMODELS]

    def check(self, case: str, error: float, tolerance: float) -> str:
        """Record a disagreement, and format the error for a table."""
        if error <= tolerance:
            return f"{error:.0e}"
        self.disagreements.append(f"{case}: {error:.1e} exceeds {tolerance:.0e}")
        return f"**{error:.0e}**"


class Timing(NamedTuple):
    seconds: float
    first_seconds: float
    result: Any


def once(call: Call) -> Timing:
    start = time.perf_counter()
    result = jax.block_until_ready(call())
    seconds = time.perf_counter() - start
    return Timing(seconds, seconds, result)


def measure(call: Call, budget: float) -> Timing:
    """The median time after a first call: of five calls or more, unless it is slow."""
    first = once(call)
    samples, spent = [], 0.0
    while spent < (budget if len(samples) >= 5 else 8 * budget):
        samples.append(once(call).seconds)
        spent += samples[-1]
    return first._replace(seconds=statistics.median(samples))


def largest_error(actual: Any, expected: Any) -> float:
    """The largest difference in any array, relative to that array's largest entry."""
    pairs = zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True)
    errors = [
        np.abs(np.asarray(a) - np.asarray(e)).max() / (np.abs(np.asarray(e)).max() or 1)
        for a, e in pairs
        if np.size(e)
    ]
    return float(np.max(errors))


def progress(message: str) -> None:
    print(f"  {message}", file=sys.stderr, flush=True)


def number(value: float | None, unit: str = "") -> str:
    """Three significant digits, with no exponent; a dash for what was not measured."""
    if value is None:
        return "–"
    digits = 2 - math.floor(math.log10(abs(value))) if value else 0
    return f"{value:,.{max(digits, 0)}f}{unit}"


def ratio(top: float | None, bottom: float | None) -> float | None:
    return top / bottom if top is not None and bottom else None


def print_table(title: str, header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    if rows:
        rule = ["---", *["---:"] * (len(header) - 1)]
        lines = (f"| {' | '.join(row)} |" for row in (header, rule, *rows))
        print(f"\n### {title}\n", *lines, sep="\n", flush=True)


class Race:
    """One table of cases, each timed for several contenders that must agree."""

    def __init__(self, title: str, options: Options, tolerance: float = 1e-9) -> None:
        self.title, self.options, self.tolerance = title, options, tolerance
        self.seconds: dict[str, dict[str, float]] = {}
        self._errors: dict[str, str] = {}

    def run(
        self,
        case: str,
        calls: Mapping[str, Call],
        comparable: Callable[[Any], Any] = lambda result: result,
    ) -> None:
        """Time the calls; `comparable` maps a result to what must agree."""
        progress(f"{self.title}: {case}")
        timings = {}
        for name, call in calls.items():
            if (timing := self._measure(name, call)) is not None:
                timings[name] = timing._replace(result=comparable(timing.result))
        self.add(case, timings)

    def _measure(self, name: str, call: Call) -> Timing | None:
        return unless_out_of_memory(name, lambda: measure(call, self.options.budget))

    def add(self, case: str, timings: Mapping[str, Timing]) -> None:
        self.seconds[case] = {name: t.seconds for name, t in timings.items()}
        reference = timings.get(SKILLMODELS, timings[OURS])
        errors = [
            largest_error(timing.result, reference.result)
            for timing in timings.values()
            if timing is not reference
        ]
        if errors:
            self._errors[case] = self.options.check(
                f"{self.title}: {case}", float(np.max(errors)), self.tolerance
            )

    def speedups(self, baseline: str, cases: Iterable[str] | None = None) -> dict[str, float]:
        """The baseline's time over ours, for those cases in which it ran."""
        return {
            case: times[baseline] / times[OURS]
            for case in (self.seconds if cases is None else cases)
            if baseline in (times := self.seconds.get(case, {}))
        }

    def print(self) -> None:
        ran = dict.fromkeys(name for times in self.seconds.values() for name in times)
        baselines = [name for name in BASELINES if name in ran]
        names = [*baselines, *(name for name in ran if name not in BASELINES)]
        rows = [
            [
                case,
                *(number(ratio(times.get(name), 1e-3)) for name in names),
                *(number(ratio(times.get(b), times[OURS]), "×") for b in baselines),
                self._errors.get(case, "–"),
            ]
            for case, times in self.seconds.items()
        ]
        header = ["case", *names, *(f"over {b}" for b in baselines), "difference"]
        print_table(f"{self.title} (ms)", header, rows)


def unless_out_of_memory(contender: str, call: Callable[[], T]) -> T | None:
    """A baseline that runs out of memory leaves a gap; we must never run out."""
    try:
        return call()
    except jax.errors.JaxRuntimeError as error:
        if contender not in BASELINES or "RESOURCE_EXHAUSTED" not in str(error):
            raise
        print(f"\n{contender} ran out of memory in a case below.")
        return None


class Target(NamedTuple):
    """Ratios by case, with the least that their worst case and their mean may be."""

    label: str
    ratios: Mapping[str, float]
    worst: float | None = None
    mean: float | None = None


def verdict(met: bool, goal: str) -> str:
    return f"{goal}, {'met' if met else '**missed**'}"


def print_targets(title: str, targets: Iterable[Target]) -> None:
    def cells(value: float, goal: float | None) -> tuple[str, str]:
        outcome = "–" if goal is None else verdict(value >= goal, f"{goal:g}×")
        return number(value, "×"), outcome

    rows = []
    for label, ratios, worst_goal, mean_goal in targets:
        if ratios:
            case, worst = min(ratios.items(), key=lambda item: item[1])
            mean = statistics.geometric_mean(ratios.values())
            outcomes = *cells(mean, mean_goal), *cells(worst, worst_goal)
            rows.append([label, str(len(ratios)), *outcomes, case])
    header = ["ratio", "cases", "geometric mean", "target", "worst", "target", "at"]
    print_table(title, header, rows)
