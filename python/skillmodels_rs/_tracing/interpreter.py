"""Runs a jaxpr on arrays of tape positions."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal

from skillmodels_rs._tracing import array_rules, scalar_rules
from skillmodels_rs._tracing.nodes import Nodes, constants, elementwise, reduced
from skillmodels_rs._tracing.tape import NotFusableError, Tape

_CALLS = {
    "jit": "jaxpr",
    "remat2": "jaxpr",
    "closed_call": "call_jaxpr",
    "custom_jvp_call": "call_jaxpr",
}
_IDENTITIES = {"copy", "name", "pvary", "reshard", "sharding_constraint"}
# A tape holds float64 alone. Booleans and the integers of indices fit in one exactly.
_TYPES = {np.dtype(name) for name in ("float64", "bool", "int32", "int64")}
_PRODUCTS = {"mul", "neg", "square", "integer_pow", "reduce_prod", "dot_general"}
# On integers, or on booleans, these mean something else than on a tape.
_OTHER_MEANING = {
    "i": {"div", "pow", "not", "and", "or", "reduce_and", "reduce_or"},
    "b": {"add", "reduce_sum", "dot_general", "cumsum", "scatter-add"},
}


def _is_integer_arithmetic(equation: Any) -> bool:
    """A product of integers can wrap around, and an integer has no negative zero."""
    return equation.primitive.name in _PRODUCTS and equation.outvars[0].aval.dtype.kind == "i"


class Interpreter:
    def __init__(self, tape: Tape, *, follows_rules: bool = True) -> None:
        self.tape, self.follows_rules = tape, follows_rules

    def run(self, jaxpr: Any, arguments: Sequence[Nodes]) -> list[Nodes]:
        """`jaxpr` may be open or closed."""
        consts = [constants(self.tape, value) for value in getattr(jaxpr, "consts", ())]
        jaxpr = getattr(jaxpr, "jaxpr", jaxpr)
        variables = (*jaxpr.constvars, *jaxpr.invars)
        values = dict(zip(variables, (*consts, *arguments), strict=True))

        def read(atom: Any) -> Nodes:
            is_literal = isinstance(atom, Literal)
            return constants(self.tape, atom.val) if is_literal else values[atom]

        for equation in jaxpr.eqns:
            results = self._apply(equation, [read(atom) for atom in equation.invars])
            results = [results] if isinstance(results, Nodes) else results
            values.update(zip(equation.outvars, results, strict=True))
        return [read(atom) for atom in jaxpr.outvars]

    def _apply(self, equation: Any, operands: list[Nodes]) -> Nodes | list[Nodes]:
        tape, name, params = self.tape, equation.primitive.name, equation.params
        if name == "custom_jvp_call" and self.follows_rules:
            return self._with_custom_derivative(equation, operands)
        if name in _CALLS:
            return self.run(params[_CALLS[name]], operands)
        if name in _IDENTITIES:
            return operands
        result = equation.outvars[0].aval if equation.outvars else None
        if result is None or getattr(result, "dtype", None) not in _TYPES:
            raise NotFusableError(f"`{name}` does not give float64")
        shape, kind = result.shape, result.dtype.kind
        if name in _OTHER_MEANING.get(kind, ()):
            raise NotFusableError(f"it uses `{name}` on {result.dtype}")
        if _is_integer_arithmetic(equation) and not all(map(self._is_constant, operands)):
            raise NotFusableError(f"it uses `{name}` on computed integers")
        if name == "convert_element_type":
            return self._convert(operands[0], equation.invars[0].aval.dtype.kind, kind)
        if name == "pow" and equation.invars[1].aval.dtype.kind == "i":
            # JAX's derivative differs from a float power's at 0⁰.
            operands[1].known(tape)
        if name == "integer_pow":
            power = partial(scalar_rules.integer_power, tape, power=params["y"])
            return elementwise(power, shape, operands)
        if rule := scalar_rules.ELEMENTWISE.get(name):
            return elementwise(partial(rule, tape), shape, operands)
        if reduction := scalar_rules.REDUCTIONS.get(name):
            return reduced(partial(reduction, tape), operands[0], params["axes"])
        if array_rule := array_rules.RULES.get(name):
            return array_rule(tape, shape, *operands, **params)
        raise NotFusableError(f"it uses `{name}`")

    def _is_constant(self, x: Nodes) -> bool:
        return self.tape.constants.keys() >= set(x.ids.flat)

    def _with_custom_derivative(self, equation: Any, operands: list[Nodes]) -> list[Nodes]:
        """At frozen operands, the rule's tangent in the direction of the operands is
        linear in them, and its slopes are the derivatives that JAX would use."""
        tape, body = self.tape, equation.params["call_jaxpr"]
        plain = Interpreter(tape, follows_rules=False)
        values = plain.run(body, operands)
        varied = [
            k
            for k, (x, aval) in enumerate(zip(operands, body.in_avals, strict=True))
            if aval.dtype.kind == "f" and not self._is_constant(x)
        ]
        if not varied:
            return values
        if varied[0] < equation.params["num_consts"] or body.consts:
            raise NotFusableError("a `custom_jvp` function closes over a value")
        call = equation.replace(invars=body.jaxpr.invars)
        alone = body.jaxpr.replace(eqns=[call], outvars=call.outvars)

        def tangents(primals: list[Any], directions: list[Any]) -> list[Any]:
            def function(*some: Any) -> list[Any]:
                given = dict(enumerate(primals)) | dict(zip(varied, some, strict=True))
                results = jax.core.eval_jaxpr(alone, [], *given.values())
                return [jnp.asarray(result, jnp.float64) for result in results]

            return list(jax.jvp(function, [primals[k] for k in varied], directions)[1])

        types = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in body.in_avals]
        try:
            linear = jax.make_jaxpr(tangents)(types, [types[k] for k in varied])
        except Exception as error:
            # JAX raises it again if the derivative is ever needed.
            raise NotFusableError("a `custom_jvp` rule fails") from error
        frozen = [elementwise(tape.frozen, x.shape, [x]) for x in operands]
        proxies = plain.run(linear, [*frozen, *(operands[k] for k in varied)])
        return [
            elementwise(tape.with_derivative_of, value.shape, [value, proxy])
            for value, proxy in zip(values, proxies, strict=True)
        ]

    def _convert(self, x: Nodes, source: str, target: str) -> Nodes:
        if target == "b":
            operands = [x, constants(self.tape, 0.0)]
            is_nonzero = partial(scalar_rules.ELEMENTWISE["ne"], self.tape)
            return elementwise(is_nonzero, x.shape, operands)
        if (source, target) == ("f", "i"):
            raise NotFusableError("it rounds to integers")
        return x
