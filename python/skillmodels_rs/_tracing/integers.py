"""Integers, which a tape holds as floats.

They are exact as long as they stay small. So each array carries a bound on its entries, and
arithmetic that could wrap around or lose a digit is not fused.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from skillmodels_rs._tracing import scalar_rules
from skillmodels_rs._tracing.nodes import Nodes, elementwise
from skillmodels_rs._tracing.tape import NotFusableError, Tape

_LARGEST_EXACT = 2**53

# From the operands' bounds, and the most entries that can meet in one result, to its bound.
_GROWTH: dict[str, Callable[..., float]] = {
    "add": lambda n, a, b: a + b,
    "sub": lambda n, a, b: a + b,
    "mul": lambda n, a, b: a * b,
    "square": lambda n, a: a * a,
    "dot_general": lambda n, a, b: n * a * b,
    "scatter-add": lambda n, a, at, b: a + n * b,
    "scatter-sub": lambda n, a, at, b: a + n * b,
    "scatter-mul": lambda n, a, at, b: a * max(b, 1) ** n,
    **dict.fromkeys(["reduce_sum", "cumsum"], lambda n, a: n * a),
    **dict.fromkeys(["reduce_prod", "cumprod"], lambda n, a: max(a, 1) ** n),
    **dict.fromkeys(["argmax", "argmin"], lambda n, a: n),
    **dict.fromkeys(["neg", "abs"], lambda n, a: a),
    **dict.fromkeys(["div", "rem"], lambda n, a, b: max(a, b, 1)),
}


def _bound(tape: Tape, x: Nodes, aval: Any) -> float:
    if aval.dtype.kind == "b":
        return 1
    values = [tape.constants.get(node, math.inf) for node in x.ids.ravel().tolist()]
    return min(x.bound, max(map(abs, values), default=0))


def checked(tape: Tape, equation: Any, operands: Sequence[Nodes], result: Nodes) -> Nodes:
    """The integer result of a primitive, with its bound."""
    name, dtype = equation.primitive.name, equation.outvars[0].aval.dtype
    avals = [atom.aval for atom in equation.invars]
    bounds = [np.float64(_bound(tape, x, aval)) for x, aval in zip(operands, avals, strict=True)]
    count = max((_n_entries(x) for x in operands), default=1)
    with np.errstate(over="ignore", invalid="ignore"):
        if name == "integer_pow":
            bound = bounds[0] ** equation.params["y"]
        elif name in _GROWTH:
            bound = _GROWTH[name](count, *bounds)
        elif name == "convert_element_type" and avals[0].dtype.kind in "iu":
            bound = None if np.can_cast(avals[0].dtype, dtype) else bounds[0]
        else:
            bound = None
    if bound is None:
        # The entries are the operands', or signs. A float's bound is that of its whole part.
        return result._replace(bound=max(bounds, default=math.inf))
    if not bound < min(np.iinfo(dtype).max, _LARGEST_EXACT):
        raise NotFusableError("an integer could overflow")
    # An integer has no negative zero.
    unsigned = elementwise(lambda a: tape.select(a, a, tape.zero), result.shape, [result])
    return unsigned._replace(bound=float(bound))


def _n_entries(x: Nodes) -> int:
    """For one sigma point."""
    return math.prod(size for axis, size in enumerate(x.shape) if axis != x.row_axis)


def _negated(tape: Tape, a: int) -> int:
    return tape.binary("sub", tape.zero, a)


def _max(tape: Tape, a: int, b: int) -> int:
    return tape.select(tape.binary("less", a, b), b, a)


def _min(tape: Tape, a: int, b: int) -> int:
    return tape.select(tape.binary("less", a, b), a, b)


def from_float(tape: Tape, dtype: Any, a: int) -> int:
    """XLA rounds towards zero, saturates, and takes NaN to 0."""
    low, high = (tape.constant(float(x)) for x in (np.iinfo(dtype).min, np.iinfo(dtype).max))
    whole = _min(tape, _max(tape, low, scalar_rules.towards_zero(tape, a)), high)
    return tape.select(tape.binary("at_most", tape.one, tape.unary("abs", a)), whole, tape.zero)


def _quotient(tape: Tape, a: int, b: int) -> int:
    """XLA rounds towards zero, and divides by zero to −1."""
    if a in tape.constants and b in tape.constants:
        divisor = tape.constants[b]
        return tape.constant(math.trunc(tape.constants[a] / divisor) if divisor else -1)
    whole = scalar_rules.towards_zero(tape, tape.binary("div", a, b))
    return tape.select(b, whole, tape.constant(-1))


# Unlike the rules for floats, these take constants to constants, which can then be indices.
ELEMENTWISE: dict[str, Callable[..., int]] = {
    "neg": _negated,
    "abs": lambda t, a: _max(t, a, _negated(t, a)),
    "max": _max,
    "min": _min,
    "clamp": lambda t, low, a, high: _min(t, _max(t, low, a), high),
    "sign": lambda t, a: _min(t, _max(t, t.constant(-1), a), t.one),
    "div": _quotient,
    "rem": lambda t, a, b: t.binary("sub", a, t.binary("mul", _quotient(t, a, b), b)),
}
