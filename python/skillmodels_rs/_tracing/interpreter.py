"""Runs a jaxpr on arrays of tape positions."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal

from skillmodels_rs._tracing import array_rules, control_flow, integers, scalar_rules, substitutes
from skillmodels_rs._tracing.nodes import Nodes, constants, elementwise, empty, reduced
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
# On integers, or on booleans, these mean something else than on a tape.
_OTHER_MEANING = {
    "i": {"pow", "polynomial", "not", "and", "or", "xor", "reduce_and", "reduce_or"},
    "b": {"add", "reduce_sum", "dot_general", "cumsum", "scatter-add", "scatter-sub"},
}


class _OperationError(NotFusableError):
    """Names the operation, and the function of JAX's that the user called for it."""

    def __init__(self, operation: str, reason: str | None = None) -> None:
        self.operation, self.reason = operation, reason
        self.caller: str | None = None

    def __str__(self) -> str:
        caller = f" (in `{self.caller}`)" if self.caller not in (None, self.operation) else ""
        return f"it uses `{self.operation}`{caller}" + (
            f", where {self.reason}" * bool(self.reason)
        )


class Interpreter:
    """`custom_jvp` rules hold for derivatives up to `order`. Later ones are the bodies'."""

    def __init__(self, tape: Tape, order: int = 2) -> None:
        self.tape, self.order = tape, order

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
            values.update(zip(equation.outvars, results, strict=True))
        return [read(atom) for atom in jaxpr.outvars]

    def _apply(self, equation: Any, operands: list[Nodes]) -> list[Nodes]:
        name = equation.primitive.name
        library = (
            substitutes.library_name(equation.params[_CALLS[name]]) if name in _CALLS else None
        )
        try:
            if substitute := substitutes.LIBRARY.get(library):
                return self._run_function(substitute, equation, operands)
            # Without weights, this rule only repeats the body's derivative, at twice the cost.
            is_plain = library == "_logsumexp_impl" and len(operands) == 1
            if name == "custom_jvp_call" and self.order and not is_plain:
                return self._with_custom_derivative(equation, operands)
            if name in _CALLS:
                return self.run(equation.params[_CALLS[name]], operands)
            if rule := control_flow.RULES.get(name):
                return rule(self.tape, self.run, equation, operands)
            return operands if name in _IDENTITIES else self._primitive(equation, operands)
        except _OperationError as error:
            error.caller = library or error.caller
            raise
        except NotFusableError as error:
            named = _OperationError(name, str(error))
            named.caller = library
            raise named from None

    def _run_function(self, function: Any, equation: Any, operands: list[Nodes]) -> list[Nodes]:
        """Run `function` in the equation's place."""
        types = [jax.ShapeDtypeStruct(x.aval.shape, x.aval.dtype) for x in equation.invars]
        shape = equation.outvars[0].aval.shape
        return self.run(
            jax.make_jaxpr(lambda *x: jnp.broadcast_to(function(*x), shape))(*types), operands
        )

    def _primitive(self, equation: Any, operands: list[Nodes]) -> list[Nodes]:
        name, avals = equation.primitive.name, [atom.aval for atom in equation.outvars]
        if equation.effects:
            raise _OperationError(name)
        if all(0 in getattr(aval, "shape", ()) for aval in avals):
            return [empty(aval.shape) for aval in avals]
        dtype = getattr(avals[0], "dtype", None)
        if dtype is None or dtype not in _TYPES or name in _OTHER_MEANING.get(dtype.kind, ()):
            raise _OperationError(name, f"the result has the type {dtype}")
        results = self._rule(equation, operands)
        results = [results] if isinstance(results, Nodes) else results
        if dtype.kind == "i":
            return [integers.checked(self.tape, equation, operands, x) for x in results]
        return results

    def _rule(self, equation: Any, operands: list[Nodes]) -> Nodes | list[Nodes]:
        tape, name, params = self.tape, equation.primitive.name, equation.params
        shape, dtype = equation.outvars[0].aval.shape, equation.outvars[0].aval.dtype
        if name == "convert_element_type":
            return self._convert(operands[0], equation.invars[0].aval.dtype, dtype)
        is_integer_power = name == "pow" and equation.invars[1].aval.dtype.kind == "i"
        if is_integer_power and not self._is_constant(operands[1]):
            # JAX's derivative differs from a float power's at 0⁰.
            raise NotFusableError("the exponent is a computed integer")
        if name == "integer_pow":
            power = partial(scalar_rules.integer_power, tape, power=params["y"])
            return elementwise(power, shape, operands)
        own = integers.ELEMENTWISE.get(name) if dtype.kind == "i" else None
        if rule := own or scalar_rules.ELEMENTWISE.get(name):
            return elementwise(partial(rule, tape), shape, operands)
        if reduction := scalar_rules.REDUCTIONS.get(name):
            return reduced(partial(reduction, tape), operands[0], params["axes"])
        if array_rule := array_rules.RULES.get(name):
            return array_rule(tape, shape, *operands, **params)
        if substitute := substitutes.PRIMITIVES.get(name):
            return self._run_function(partial(substitute, **params), equation, operands)
        # JAX wraps some operations in a primitive whose name says nothing.
        raise _OperationError(type(params["_prim"]).__name__ if "_prim" in params else name)

    def _is_constant(self, x: Nodes) -> bool:
        return self.tape.constants.keys() >= set(x.ids.flat)

    def _with_custom_derivative(self, equation: Any, operands: list[Nodes]) -> list[Nodes]:
        """The rule's tangent is linear in the operands' changes, and its slopes are the
        derivatives that JAX would use."""
        tape, body = self.tape, equation.params["call_jaxpr"]
        values = Interpreter(tape, 0).run(body, operands)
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
        changes = [elementwise(tape.change, operands[k].shape, [operands[k]]) for k in varied]
        proxies = Interpreter(tape, self.order - 1).run(linear, [*operands, *changes])
        return [
            elementwise(tape.with_derivative_of, value.shape, [value, proxy])
            for value, proxy in zip(values, proxies, strict=True)
        ]

    def _convert(self, x: Nodes, source: Any, target: Any) -> Nodes:
        if target.kind == "b":
            operands = [x, constants(self.tape, 0.0)]
            is_nonzero = partial(scalar_rules.ELEMENTWISE["ne"], self.tape)
            return elementwise(is_nonzero, x.shape, operands)
        if (source.kind, target.kind) == ("f", "i"):
            return elementwise(partial(integers.from_float, self.tape, target), x.shape, [x])
        return x
