"""Default fits of models with several maxima, on real data."""

import numpy as np
import panels
import pytest
import skillmodels_rs
from panels import CES, fit, ids

pytestmark = pytest.mark.filterwarnings("ignore::skillmodels_rs.FitWarning")


def test_a_mixture_of_ces_functions_reaches_its_record():
    result = fit(panels.cnlsy_spec(CES, n_mixtures=3), panels.cnlsy())
    assert result.converged
    assert result.loglikelihood == pytest.approx(-39500.37, abs=0.05)


def test_collapsed_components_are_listed_and_never_chosen():
    result = fit(panels.cnlsy_spec("linear", n_mixtures=3), panels.cnlsy(), n_starts=16)
    maxima = result.maxima
    assert result.loglikelihood == pytest.approx(-39513.45, abs=0.05)
    assert maxima["n_starts"].sum() == 16
    collapsed = maxima.query("collapsed")
    assert len(collapsed)
    assert not collapsed["converged"].any()
    for k in maxima.query("converged").index[:2]:
        other = result.maximum(k)
        assert other.converged
        assert other.loglikelihood == pytest.approx(maxima.loc[k, "loglikelihood"], abs=1e-4)
    with pytest.raises(ValueError, match="`k`"):
        result.maximum(len(maxima))


def test_a_higher_collapsed_end_loses_to_a_proper_maximum():
    data = panels.simulate(600, 1)
    data.loc[ids(data) < 60, "home0"] = 1.0
    spec = panels.spec(n_periods=1, n_mixtures=2)
    start = {("initial_cholcovs", 0, "mixture_1", x): 1e-3 for x in ("home-skill", "home-home")}
    start |= {("initial_states", 0, "mixture_1", "home"): 1, ("meas_sds", 0, "home0", "-"): 1e-3}
    data[list(panels.SKILL)] += 2 * (ids(data) % 2)[:, None]
    result = fit(spec, data, start_params=start)
    assert result.converged
    assert result.maxima.loc[0, "collapsed"]
    assert result.maxima.loc[0, "loglikelihood"] > result.loglikelihood + 1
    assert "collapsed on one value of 'home0'" in result.maximum(0).message


@pytest.mark.parametrize(("transition", "count"), [("translog", 1), (CES, 4)])
def test_only_models_that_can_have_several_maxima_race(transition, count):
    assert fit(panels.spec(transition), panels.simulate()).maxima["n_starts"].sum() == count


def test_a_component_without_weight_cannot_overflow_during_a_gap():
    data = panels.simulate(20, 16)
    data.loc[(0, slice(1, 14)), :] = np.nan
    inputs = skillmodels_rs.get_maximization_inputs(panels.spec("translog", 16, n_mixtures=2), data)
    params, found = inputs["params_template"].sort_index(), []
    params.loc[("transition", slice(None), "skill", "skill ** 2"), "value"] = 0.1
    # From 50 the component overflows, and from 1e9 it does so for everybody.
    for mean in 50, 1e9:
        params.loc[("initial_states", 0, "mixture_1", "skill"), "value"] = mean
        found.append(np.append(*inputs["loglike_and_gradient"](params)))
    assert np.isfinite(found).all()
    np.testing.assert_allclose(*found, atol=1e-9)
