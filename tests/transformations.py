"""JAX transformations of a Kalman step, to be run on two implementations.

Each takes `step`, a function of a dict of arrays, and that dict, and returns a
pytree of results.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import problems
import skillmodels_rs
from checks import (
    along_directions,
    assert_close,
    evaluate,
    quick_jit,
    random_like,
    with_gradient,
)
from jax import lax
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec
from problems import ROW_ARGUMENTS

# Six rows divide among the three devices.
CASES = {
    "linear": problems.linear(6, 2),
    "unscented": problems.unscented(6, 2),
    "row_mixing": problems.unscented(6, 2, transition=problems.row_mixing),
    "update": problems.update(6, 2, missing=[1]),
}
SCALES = np.array([0.9, 1.0, 1.1])
TRANSFORMATIONS = {}

# These must give the result of another, which the reference runs in their place:
# it cannot run on explicit axes, and takes seconds to compile the rest.
_EQUIVALENTS = {
    "eager_gradient": "gradient",
    "gradients_in_a_scale_on_an_explicit_axis": "gradients_in_a_scale",
    "reverse_over_reverse": "hessian",
    "reverse_over_forward": "hessian",
    "gradient_of_shard_map_on_explicit_axes": "gradient_of_shard_map_on_auto_axes",
    "gradient_of_sharded_jit_on_explicit_axes": "gradient",
    "gradient_of_sharded_jit_on_auto_axes": "gradient",
}


def assert_same_under(transformation, case, library):
    """Compare our step with that of `library` under one transformation."""
    expected = _result(_EQUIVALENTS.get(transformation, transformation), case, library)
    assert_close(_result(transformation, case, skillmodels_rs), expected, 1e-8)


@functools.cache
def _result(transformation, case, library):
    problem = CASES[case]
    return TRANSFORMATIONS[transformation](problem.bind(library), problem.arrays)


def _register(function):
    TRANSFORMATIONS[function.__name__] = function
    return function


def _register_jitted(function):
    def jitted(step, arrays):
        return quick_jit(functools.partial(function, step))(arrays)

    TRANSFORMATIONS[function.__name__] = jitted
    return function


def _split(arrays):
    """The arguments that have a row per individual, and the parameters."""
    data = {name: x for name, x in arrays.items() if name in ROW_ARGUMENTS}
    return data, {name: x for name, x in arrays.items() if name not in data}


def _variants(tree, size, axis=0):
    """Stack `size` slightly different copies of each leaf on its first or last axis."""
    noise = [random_like(tree, seed) for seed in range(size)]
    return jax.tree.map(
        lambda x, *ds: jnp.expand_dims(x, axis) * (1 + np.stack(ds, axis) / 20),
        tree,
        *noise,
    )


def _vmapped(step, arrays, names, size=2, axis=0):
    """Map over variants of the named arguments, with the others shared."""
    varied = _variants({name: arrays[name] for name in names}, size, axis)
    return jax.vmap(lambda some: step(arrays | some), in_axes=axis)(varied)


def _advance(step, arrays, state):
    states, upper_chols = state
    return step(arrays | {"states": states, "upper_chols": upper_chols})[:2]


@_register
def eager_gradient(step, arrays):
    return with_gradient(step)(jax.device_put(arrays))


@_register
def gradient(step, arrays):
    return evaluate(step, arrays)


@_register_jitted
def jvp(step, arrays):
    return jax.jvp(step, (arrays,), (random_like(arrays),))


@_register_jitted
def jacfwd(step, arrays):
    data, params = _split(arrays)
    return jax.jacfwd(lambda params: step(data | params))(params)


@_register_jitted
def jacrev(step, arrays):
    data, params = _split(arrays)
    return jax.jacrev(lambda data: step(data | params))(data)


@_register_jitted
def hessian(step, arrays):
    return jax.hessian(along_directions(step, arrays))(np.zeros(2))


@_register_jitted
def reverse_over_reverse(step, arrays):
    return jax.jacrev(jax.grad(along_directions(step, arrays)))(np.zeros(2))


@_register_jitted
def reverse_over_forward(step, arrays):
    return jax.jacrev(jax.jacfwd(along_directions(step, arrays)))(np.zeros(2))


@_register_jitted
def third_derivative(step, arrays):
    restricted = along_directions(step, arrays, 1)
    return jax.jacfwd(jax.jacfwd(jax.grad(restricted)))(np.zeros(1))


@_register_jitted
def vmap_over_each_argument(step, arrays):
    return {name: _vmapped(step, arrays, [name]) for name in arrays}


@_register_jitted
def vmap_of_gradient_over_data(step, arrays):
    # Each member of the batch has its own gradient for the shared parameters.
    return _vmapped(with_gradient(step), arrays, _split(arrays)[0], axis=-1)


@_register_jitted
def gradient_of_nested_vmap(step, arrays):
    def inner(arrays):
        return _vmapped(step, arrays, _split(arrays)[1], size=3)

    return with_gradient(lambda arrays: _vmapped(inner, arrays, ["states"]))(arrays)


@_register_jitted
def gradient_of_scan_of_checkpoint_of_cond(step, arrays):
    def run(arrays):
        @jax.checkpoint
        def period(state, active):
            advance = functools.partial(_advance, step, arrays)
            return lax.cond(active, advance, lambda state: state, state), state

        start = arrays["states"], arrays["upper_chols"]
        return lax.scan(period, start, np.array([True, False, True]))

    return with_gradient(run)(arrays)


def _mesh(axis_type):
    return Mesh(np.array(jax.devices("cpu")), ("rows",), axis_types=(axis_type,))


@_register_jitted
def gradients_in_a_scale(step, arrays, scales=SCALES):
    data, params = _split(arrays)

    def total(scale):
        return step(data | jax.tree.map(scale.__mul__, params))[0].sum() + scale**2

    return jax.vmap(jax.grad(total))(scales)


@_register
def gradients_in_a_scale_on_an_explicit_axis(step, arrays):
    with jax.set_mesh(_mesh(AxisType.Explicit)):
        scales = jax.device_put(SCALES, PartitionSpec("rows"))
        return jax.device_get(
            quick_jit(functools.partial(gradients_in_a_scale, step, arrays))(scales)
        )


def _specs(arrays):
    rows, shared = PartitionSpec("rows"), PartitionSpec()
    return {name: rows if name in ROW_ARGUMENTS else shared for name in arrays}


def _on_mesh(axis_type, step, arrays, *, per_shard):
    mesh, specs = _mesh(axis_type), _specs(arrays)
    placed = {
        name: jax.device_put(x, NamedSharding(mesh, specs[name])) for name, x in arrays.items()
    }
    if per_shard:
        step = jax.shard_map(step, mesh=mesh, in_specs=(specs,), out_specs=PartitionSpec("rows"))
    with jax.set_mesh(mesh):
        return jax.device_get(evaluate(step, placed))


for _name, _type in {"auto": AxisType.Auto, "explicit": AxisType.Explicit}.items():
    for _form, _per_shard in {"shard_map": True, "sharded_jit": False}.items():
        TRANSFORMATIONS[f"gradient_of_{_form}_on_{_name}_axes"] = functools.partial(
            _on_mesh, _type, per_shard=_per_shard
        )
