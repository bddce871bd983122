"""JAX's arithmetic primitives as operations on a tape, with JAX's derivatives."""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce

from skillmodels_rs._tracing.tape import Tape

_LARGEST_UNROLLED_POWER = 16
# From here on, every float64 is a whole number.
_WHOLE = 2.0**52


def _unary(name: str) -> Callable[..., int]:
    return lambda tape, a: tape.unary(name, a)


def _binary(name: str, *, swapped: bool = False) -> Callable[..., int]:
    if swapped:
        return lambda tape, a, b: tape.binary(name, b, a)
    return lambda tape, a, b: tape.binary(name, a, b)


def _not(tape: Tape, a: int) -> int:
    return tape.binary("equals", a, tape.zero)


def _min(tape: Tape, a: int, b: int) -> int:
    negated = partial(tape.unary, "neg")
    return negated(tape.binary("max", negated(a), negated(b)))


def _floor(tape: Tape, a: int) -> int:
    """Adding ±2⁵² rounds to a whole number, which is either the floor or the next one."""
    a, limit = tape.frozen(a), tape.constant(_WHOLE)
    shift = tape.select(tape.binary("less", a, tape.zero), tape.constant(-_WHOLE), limit)
    nearest = tape.binary("sub", tape.binary("add", a, shift), shift)
    floor = tape.binary("sub", nearest, tape.binary("less", a, nearest))
    has_fraction = tape.select(a, tape.binary("less", tape.unary("abs", a), limit), tape.zero)
    return tape.select(has_fraction, floor, a)


def towards_zero(tape: Tape, a: int) -> int:
    size = _floor(tape, tape.unary("abs", a))
    return tape.select(tape.binary("less", a, tape.zero), tape.unary("neg", size), size)


def _sign(tape: Tape, a: int) -> int:
    negative = tape.binary("less", a, tape.zero)
    rest = tape.select(negative, tape.constant(-1.0), tape.frozen(a))
    return tape.select(tape.binary("less", tape.zero, a), tape.one, rest)


def _logistic(tape: Tape, a: int) -> int:
    odds = tape.unary("exp", tape.unary("neg", a))
    value = y = tape.binary("div", tape.one, tape.binary("add", tape.one, odds))
    # The chain rule would give inf / inf far in the left tail, at the first two orders.
    for _ in range(2):
        slope = tape.binary("mul", y, tape.binary("sub", tape.one, y))
        y = tape.with_derivative_of(value, tape.binary("mul", slope, tape.change(a)))
    return y


def integer_power(tape: Tape, a: int, power: int) -> int:
    if power < 0:
        return tape.binary("div", tape.one, integer_power(tape, a, -power))
    if power < 2:
        return a if power else tape.one
    half = integer_power(tape, a, power // 2)
    square = tape.binary("mul", half, half)
    return tape.binary("mul", square, a) if power % 2 else square


def _power(tape: Tape, a: int, b: int) -> int:
    power = tape.constants.get(b, math.nan)
    if power.is_integer() and 0 <= power <= _LARGEST_UNROLLED_POWER:
        return integer_power(tape, a, int(power))
    return tape.binary("pow", a, b)


def _select(tape: Tape, which: int, *cases: int) -> int:
    result = cases[0]
    for index in range(1, len(cases)):
        is_chosen = which
        if len(cases) > 2:
            is_chosen = tape.binary("equals", which, tape.constant(index))
        result = tape.select(is_chosen, cases[index], result)
    return result


_SAME_NAME = "neg", "abs", "sqrt", "exp", "tanh", "sin", "cos", "atan", "erf", "erfc"

ELEMENTWISE: dict[str, Callable[..., int]] = {
    **{name: _unary(name) for name in _SAME_NAME},
    **{name: _binary(name) for name in ("add", "sub", "mul", "div", "max")},
    "expm1": _unary("exp_m1"),
    "log": _unary("ln"),
    "log1p": _unary("ln_1p"),
    "add_any": _binary("add"),
    "lt": _binary("less"),
    "le": _binary("at_most"),
    "gt": _binary("less", swapped=True),
    "ge": _binary("at_most", swapped=True),
    "eq": _binary("equals"),
    "ne": lambda t, a, b: _not(t, t.binary("equals", a, b)),
    "not": _not,
    "and": lambda t, a, b: t.select(a, b, t.zero),
    "or": lambda t, a, b: t.select(a, t.one, b),
    "xor": lambda t, a, b: t.select(a, _not(t, b), b),
    "is_finite": lambda t, a: t.binary("less", t.unary("abs", a), t.constant(math.inf)),
    "min": _min,
    "sign": _sign,
    "floor": _floor,
    "logistic": _logistic,
    "pow": _power,
    "square": lambda t, a: t.binary("mul", a, a),
    "one_minus_square": lambda t, a: t.binary(
        "mul", t.binary("add", t.one, a), t.binary("sub", t.one, a)
    ),
    "rsqrt": lambda t, a: t.binary("div", t.one, t.unary("sqrt", a)),
    "exp2": lambda t, a: t.binary("pow", t.constant(2.0), a),
    "tan": lambda t, a: t.binary("div", t.unary("sin", a), t.unary("cos", a)),
    "select_n": _select,
    "stop_gradient": Tape.frozen,
}

Reduction = Callable[[Tape, Sequence[int]], int]


def _folding(name: str, empty: float) -> Reduction:
    def fold(tape: Tape, terms: Sequence[int]) -> int:
        if not terms:
            return tape.constant(empty)
        return reduce(partial(ELEMENTWISE[name], tape), terms)

    return fold


total = _folding("add", 0.0)


def _extreme(name: str, empty: float) -> Reduction:
    def extreme(tape: Tape, terms: Sequence[int]) -> int:
        value = _folding(name, empty)(tape, terms)
        if len(terms) < 3:
            return value
        # Tied terms share the derivative equally, which a chain of pairs would not do.
        hits = [tape.binary("equals", term, value) for term in terms]
        chosen = list(map(partial(tape.binary, "mul"), hits, terms))
        mean = tape.binary("div", total(tape, chosen), total(tape, hits))
        return tape.with_derivative_of(value, mean)

    return extreme


def _position_of_extreme(comparison: str) -> Reduction:
    """The first one wins a tie, and NaN beats any number."""

    def position(tape: Tape, terms: Sequence[int]) -> int:
        best, index = terms[0], tape.zero
        for k, term in enumerate(terms[1:], 1):
            is_beaten = _not(tape, ELEMENTWISE[comparison](tape, best, term))
            is_better = tape.select(tape.binary("equals", best, best), is_beaten, tape.zero)
            best = tape.select(is_better, term, best)
            index = tape.select(is_better, tape.constant(k), index)
        return index

    return position


REDUCTIONS: dict[str, Reduction] = {
    "reduce_sum": total,
    "reduce_prod": _folding("mul", 1.0),
    "reduce_and": _folding("and", 1.0),
    "reduce_or": _folding("or", 0.0),
    "reduce_max": _extreme("max", -math.inf),
    "reduce_min": _extreme("min", math.inf),
    "argmax": _position_of_extreme("ge"),
    "argmin": _position_of_extreme("le"),
}
