"""Bad input to the predicts gets an error that says what is wrong."""

import jax
import jax.numpy as jnp
import numpy as np
import problems
import pytest
from checks import assert_mentions

each_predict = pytest.mark.parametrize("build", problems.FUSED)
each_interface = pytest.mark.parametrize("interface", ["numpy", "eager", "jit"])

# Most of these would broadcast against 5 rows, 2 mixtures and 3 + 1 factors.
BAD_SHAPES = [
    ("shock_sds", (1,)),
    ("shock_sds", (4,)),
    ("shock_sds", (3, 1)),
    ("observed_factors", (1, 1)),
    ("upper_chols", (1, 2, 3, 3)),
    ("upper_chols", (5, 1, 3, 3)),
    ("upper_chols", (5, 2, 1, 3)),
    ("upper_chols", (3, 3)),
    ("anchoring_scaling_factors", (1, 4)),
    ("anchoring_scaling_factors", (2, 1)),
    ("anchoring_constants", (1, 4)),
    ("anchoring_constants", (3, 4)),
]
BAD_TYPES = {
    "complex": lambda x: x + 1j,
    "strings": lambda x: x.astype(str),
    "none": lambda x: None,
}
BAD_OUTPUTS = {
    "too_many_columns": lambda x: x,
    "one_column": lambda x: x[:, :1],
    "vector": lambda x: x[:, 0],
    "one_row": lambda x: x[:1, :3],
    "transposed": lambda x: x[:, :3].T,
}


def _assert_shape_error(problem, interface, name, shape):
    with pytest.raises(ValueError, match=name) as error:
        problem.replace(**{name: np.ones(shape)}).run(interface)
    assert_mentions(error, shape, problem.arrays[name].shape)


@each_predict
@each_interface
@pytest.mark.parametrize(("name", "shape"), BAD_SHAPES, ids=str)
def test_wrong_shape(build, interface, name, shape):
    _assert_shape_error(build(), interface, name, shape)


@each_interface
@pytest.mark.parametrize(
    ("build", "name", "shape"),
    [
        (problems.linear, "observed_factors", (5, 2)),
        (problems.unscented, "sigma_weights", (1,)),
        (problems.unscented, "sigma_weights", (9,)),
        (problems.unscented, "sigma_scaling_factor", (3,)),
        (problems.unscented, "anchoring_constants", (2, 3)),
    ],
)
def test_shape_that_is_wrong_for_one_predict(build, interface, name, shape):
    _assert_shape_error(build(), interface, name, shape)


@each_predict
@each_interface
@pytest.mark.parametrize(
    ("name", "shape"), [("states", (5, 3)), ("observed_factors", (5,))], ids=str
)
def test_missing_axis(build, interface, name, shape):
    with pytest.raises(ValueError, match=name) as error:
        build().replace(**{name: np.ones(shape)}).run(interface)
    assert_mentions(error, shape)


@each_interface
@pytest.mark.parametrize("length", [0, 4, 6])
def test_linear_coefficients_of_the_wrong_length(interface, length):
    problem = problems.linear()
    coeffs = problem.arrays["trans_coeffs"] | {"f01": np.ones(length)}
    with pytest.raises(ValueError, match="trans_coeffs") as error:
        problem.replace(trans_coeffs=coeffs).run(interface)
    assert_mentions(error, "f01", (length,), (5,))


def test_linear_coefficients_that_lack_a_factor():
    problem = problems.linear()
    del problem.arrays["trans_coeffs"]["f01"]
    with pytest.raises(ValueError, match="trans_coeffs") as error:
        problem.run()
    assert_mentions(error, "f01")


@each_predict
@pytest.mark.parametrize("kind", BAD_TYPES)
@pytest.mark.parametrize("name", ["states", "shock_sds", "observed_factors"])
def test_wrong_type(build, name, kind):
    problem = build()
    with pytest.raises(TypeError, match=name):
        problem.replace(**{name: BAD_TYPES[kind](problem.arrays[name])}).run()


@each_predict
def test_complex_tracer(build):
    with pytest.raises(TypeError, match="shock_sds"):
        build().replace(shock_sds=np.ones(3, complex)).run("jit")


def test_transition_that_is_not_callable():
    with pytest.raises(TypeError, match="transition_func"):
        problems.unscented(transition=None).run()


@each_interface
@pytest.mark.parametrize("kind", BAD_OUTPUTS)
def test_transition_with_the_wrong_output_shape(interface, kind):
    problem = problems.unscented(transition=lambda _, x: BAD_OUTPUTS[kind](x))
    with pytest.raises(ValueError, match="transition_func") as error:
        problem.run(interface)
    assert_mentions(error, "shape")


@each_predict
@pytest.mark.parametrize("interface", ["eager", "jit"])
def test_jax_arrays_need_64_bit_mode(build, interface):
    errors = ValueError, TypeError, RuntimeError
    with jax.enable_x64(False), pytest.raises(errors, match="jax_enable_x64"):
        build().run(interface)


@each_predict
@each_interface
def test_more_than_64_latent_factors(build, interface):
    with pytest.raises(ValueError, match=r"\b64\b"):
        build(1, 65).run(interface)


@pytest.fixture(params=[problems.unscented, problems.unfused])
def negative_weight(request):
    return request.param().replace(**problems.sigma_arguments(3, kappa=-0.5))


@pytest.mark.parametrize("interface", ["numpy", "eager"])
def test_known_negative_sigma_weight(negative_weight, interface):
    with pytest.raises(ValueError, match="sigma_weights"):
        negative_weight.run(interface)


def test_negative_sigma_weight_that_is_a_constant_under_jit(negative_weight):
    step = jax.jit(lambda states: negative_weight.replace(states=states).run())
    with pytest.raises(ValueError, match="sigma_weights"):
        step(jnp.zeros((5, 2, 3)))


def test_traced_negative_sigma_weight_gives_nan(negative_weight):
    _, upper_chols = negative_weight.run("jit")
    assert np.isnan(upper_chols).any(axis=(2, 3)).all()
