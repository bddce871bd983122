"""Builds a tape of scalar operations. `src/tape/mod.rs` describes the format."""

import operator
import struct
from collections.abc import Callable, Sequence
from typing import Any

from skillmodels_rs._native import MAX_TAPE_LENGTH


class NotFusableError(Exception):
    """The function does something that a tape cannot express."""


# What JAX needs to turn negative indices into positions.
_FOLDS: dict[str, Callable[[float, float], float]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "less": operator.lt,
    "at_most": operator.le,
    "equals": operator.eq,
}


class Tape:
    """Each method returns the position of its result."""

    def __init__(self, n_inputs: int) -> None:
        self.n_inputs = n_inputs
        self.constants: dict[int, float] = {}
        # Values that are linear in a `change`, and stand for nothing but their derivative.
        self._changes: set[int] = set()
        self._products_with_zero: set[int] = set()
        self._positions: dict[tuple[str, Any], int] = {}
        self.inputs = [self._push("input", index) for index in range(n_inputs)]
        self.zero, self.one = self.constant(0.0), self.constant(1.0)

    def _push(self, kind: str, content: Any) -> int:
        position = self._positions.setdefault((kind, content), len(self._positions))
        if position >= MAX_TAPE_LENGTH:
            raise NotFusableError("the tape is too long")
        return position

    def constant(self, value: float) -> int:
        (bits,) = struct.unpack("Q", struct.pack("d", value))
        position = self._push("constant", bits)
        self.constants[position] = float(value)
        return position

    def _linear(self, position: int, *operands: int) -> int:
        if not self._changes.isdisjoint(operands):
            self._changes.add(position)
        return position

    def unary(self, name: str, a: int) -> int:
        return self._linear(self._push("unary", (name, a)), a)

    def binary(self, name: str, a: int, b: int) -> int:
        if a in self.constants and b in self.constants and name in _FOLDS:
            return self.constant(_FOLDS[name](self.constants[a], self.constants[b]))
        if name == "with_derivative_of":
            return self._push("binary", (name, a, b))
        # A rule multiplies the slope of a constant operand by zero.
        if name == "add" and a in self._changes and b in self._products_with_zero:
            return a
        if name == "add" and b in self._changes and a in self._products_with_zero:
            return b
        if name == "div" and a in self._changes:
            name, b = "mul", self.binary("div", self.one, b)
        if name == "mul" and (a in self._changes or b in self._changes):
            name, (a, b) = "slope_times", (b, a) if a in self._changes else (a, b)
        position = self._push("binary", (name, a, b))
        if name == "mul" and self.zero in (a, b):
            self._products_with_zero.add(position)
        return self._linear(position, a, b)

    def select(self, condition: int, yes: int, no: int) -> int:
        if condition in self.constants:
            return yes if self.constants[condition] else no
        return self._linear(self._push("select", (condition, yes, no)), yes, no)

    def change(self, a: int) -> int:
        """The tangent of `a` in a derivative rule. Whatever multiplies it is a slope: the first
        derivative takes it as given, and the second sees it move."""
        position = self.with_derivative_of(self.zero, a)
        self._changes.add(position)
        return position

    def with_derivative_of(self, value: int, proxy: int) -> int:
        return self.binary("with_derivative_of", value, proxy)

    def frozen(self, a: int) -> int:
        """The value of `a`, with no derivative."""
        return a if a in self.constants else self.with_derivative_of(a, self.zero)

    def describe(self, outputs: Sequence[int]) -> dict[str, Any]:
        ops = [{kind: content} for kind, content in self._positions]
        return {"n_inputs": self.n_inputs, "ops": ops, "outputs": list(outputs)}
