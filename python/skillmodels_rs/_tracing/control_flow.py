"""Loops of a fixed length, which are unrolled, and branches, which are all evaluated.

A rule takes the tape, a function that runs a jaxpr, the equation and its operands.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from skillmodels_rs._tracing import array_rules, scalar_rules
from skillmodels_rs._tracing.nodes import Nodes, elementwise
from skillmodels_rs._tracing.tape import NotFusableError, Tape

Run = Callable[[Any, Sequence[Nodes]], list[Nodes]]

_LONGEST_LOOP = 200


def _scan(tape: Tape, run: Run, equation: Any, operands: list[Nodes]) -> list[Nodes]:
    body, length = equation.params["jaxpr"], equation.params["length"]
    if not 0 < length <= _LONGEST_LOOP:
        raise NotFusableError(f"there are {length} steps, and 1 to {_LONGEST_LOOP} can be fused")
    # The operands are constants, the carry and inputs; the results are the carry and outputs.
    # Only inputs and outputs have one more axis than they have in the body.
    n_fixed, n_carried = (
        sum(outer.aval.ndim == inner.ndim for outer, inner in zip(atoms, avals, strict=True))
        for atoms, avals in ((equation.invars, body.in_avals), (equation.outvars, body.out_avals))
    )
    shared, carry = operands[: n_fixed - n_carried], operands[n_fixed - n_carried : n_fixed]
    inputs = [array_rules.layers(x, 0) for x in operands[n_fixed:]]
    outputs: list[list[Nodes]] = [[] for _ in range(length)]
    for step in range(length)[:: -1 if equation.params["reverse"] else 1]:
        results = run(body, [*shared, *carry, *(x[step] for x in inputs)])
        carry, outputs[step] = results[:n_carried], results[n_carried:]
    stacked = zip(equation.outvars[n_carried:], zip(*outputs, strict=True), strict=True)
    return [
        *carry,
        *(array_rules.stack(tape, x.aval.shape, *steps, axis=0) for x, steps in stacked),
    ]


def _cond(tape: Tape, run: Run, equation: Any, operands: list[Nodes]) -> list[Nodes]:
    (which, *arguments), branches = operands, equation.params["branches"]
    index = which.ids.item()
    if index in tape.constants:
        return run(branches[int(tape.constants[index])], arguments)

    def run_branch(number: int, branch: Any) -> list[Nodes]:
        """Where it is not taken, its derivative must not arrive, not even as 0 · ∞."""
        is_taken = tape.binary("equals", index, tape.constant(number))

        def guarded(a: int) -> int:
            return a if a in tape.constants else tape.select(is_taken, a, tape.frozen(a))

        return run(branch, [elementwise(guarded, x.shape, [x]) for x in arguments])

    choose = partial(scalar_rules.ELEMENTWISE["select_n"], tape, index)
    results = zip(*map(run_branch, range(len(branches)), branches), strict=True)
    return [elementwise(choose, cases[0].shape, cases) for cases in results]


RULES = {"scan": _scan, "cond": _cond}
