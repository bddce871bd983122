"""The bootstrap of a fit: what a draw is, and how draws are shared out and joined."""

from dataclasses import replace
from types import SimpleNamespace

import joblib
import numpy as np
import pandas as pd
import pytest
import surveys
from child_process import run_python
from skillmodels_rs import Bootstrap, FitWarning, fit
from surveys import DESIGN, fitted

pytestmark = pytest.mark.filterwarnings("ignore:indexing past lexsort depth")


def _resampled(data, labels, seed, draw):
    units = [rows for _, rows in data.groupby(labels, sort=False)]
    drawn = np.random.default_rng([seed, draw]).integers(len(units), size=len(units))
    frame = pd.concat([units[unit] for unit in drawn])
    return frame.set_axis(pd.MultiIndex.from_product([range(len(frame) // 3), range(3)]))


@pytest.mark.parametrize("design", [{}, DESIGN], ids=["individuals", "clusters"])
def test_a_draw_is_a_fit_to_the_resampled_frame(design):
    result, data = fitted(**design), surveys.data()
    labels = data["cluster"] if design else data.index.get_level_values(0)
    draws = result.bootstrap(range(4, 7), seed=3)
    assert draws.converged.to_dict() == {4: True, 5: True, 6: True}
    for k, estimates in draws.estimates.iterrows():
        again = fit(surveys.spec(), _resampled(data, labels, 3, k), weights=design.get("weights"))
        # Each search may stop 0.01 standard errors from the maximum.
        tolerance = 0.02 * again.se("jacobian").fillna(0)
        assert ((estimates - again.params["value"]).abs() <= tolerance).all()


def test_errors_and_intervals():
    result = fitted(**DESIGN)
    draws = result.bootstrap(300)
    ratios = (draws.se() / result.se()).dropna()
    assert len(ratios) == result.se().count()
    assert ratios.between(0.8, 1.25).all()
    expected = np.quantile(draws.estimates, [0.1, 0.9], axis=0).T
    expected[result.se().isna()] = np.nan
    np.testing.assert_allclose(draws.ci(0.8), expected)


def test_ranges_from_workers_join_to_one_run():
    result = fitted(**DESIGN)
    ranges = range(1, 12, 2), range(10, -1, -2)
    parts = joblib.Parallel(2)(joblib.delayed(result.bootstrap)(own, seed=5) for own in ranges)
    joined, whole = Bootstrap.join(parts), result.bootstrap(12, seed=5)
    pd.testing.assert_frame_equal(joined.estimates, whole.estimates, check_exact=True)
    assert joined.converged.equals(whole.converged)
    assert joined.ci().equals(whole.ci())


def test_join_refuses_what_does_not_belong_together():
    first = fitted().bootstrap(2)
    others = fitted(weights="weight"), fitted(cluster="cluster")
    for other, seed in [(fitted(), 1), *((own, 0) for own in others)]:
        with pytest.raises(ValueError, match="one fit and one seed"):
            Bootstrap.join([first, other.bootstrap(range(2, 4), seed)])
    with pytest.raises(ValueError, match="share any draw"):
        Bootstrap.join([first, fitted().bootstrap(range(1, 3))])
    for parts in ([], first, [first.estimates]):
        with pytest.raises(TypeError, match="`parts`"):
            Bootstrap.join(parts)


def test_components_keep_their_labels():
    """They are sorted by `skill`, in which they hardly differ."""
    draws = fitted(2).bootstrap(60)
    means = draws.estimates["initial_states"][0]
    gaps = means["mixture_1"] - means["mixture_0"]
    assert draws.converged.all()
    assert gaps["skill"].min() < 0 < gaps["skill"].max()
    assert (gaps["home"] * np.sign(gaps["home"].mean()) > 2).all()


def test_failed_draws_are_reported_and_left_out(monkeypatch):
    result = fit(surveys.spec(), surveys.data())
    native = result._verdict.estimate

    class Failing:
        def __getattr__(self, name):
            return getattr(native, name)

        def redo(self, *arguments):
            found = native.redo(*arguments)
            estimates, is_maximum = np.array(found.estimates), np.array(found.is_maximum)
            estimates[:2], is_maximum[:2] = 1e9, False
            return SimpleNamespace(
                estimates=estimates,
                is_maximum=is_maximum,
                has_further_bound=found.has_further_bound,
            )

    monkeypatch.setattr(result, "_verdict", replace(result._verdict, estimate=Failing()))
    with pytest.warns(FitWarning, match="6 draws: 2 did not converge"):
        draws = result.bootstrap(6)
    assert draws.converged.tolist() == [False] * 2 + [True] * 4
    assert draws.se().equals(fitted().bootstrap(range(2, 6)).se())
    assert draws.ci().equals(fitted().bootstrap(range(2, 6)).ci())


def test_the_same_bits_on_any_number_of_threads():
    script = """
        import surveys
        fit = surveys.fitted(2, n_starts=3, **surveys.DESIGN)
        draws = fit.bootstrap(5).estimates
        result = fit.summary(), fit.cov("jacobian"), fit.maxima, fit.states(True), draws
    """
    for one, three in zip(*(run_python(script, RAYON_NUM_THREADS=n) for n in (1, 3)), strict=True):
        pd.testing.assert_frame_equal(one, three, check_exact=True)


def test_ctrl_c_stops_a_bootstrap():
    script = """
        import os, signal, threading
        import surveys

        signal.signal(signal.SIGINT, signal.default_int_handler)
        fit = surveys.fitted()
        before = fit.bootstrap(2).estimates
        threading.Timer(1, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            fit.bootstrap(10**9)
        except KeyboardInterrupt:
            result = fit.bootstrap(2).estimates.equals(before)
    """
    assert run_python(script)


@pytest.mark.parametrize(
    ("arguments", "kind"),
    [
        ({"draws": 0}, ValueError),
        ({"draws": range(3, 3)}, ValueError),
        ({"draws": range(-1, 3)}, ValueError),
        ({"draws": [0, 1]}, TypeError),
        ({"draws": 1e3}, TypeError),
        ({"seed": -1}, ValueError),
        ({"seed": np.random.default_rng(0)}, TypeError),
    ],
)
def test_a_bad_argument_is_named(arguments, kind):
    with pytest.raises(kind, match=f"`{next(iter(arguments))}`"):
        fitted().bootstrap(**{"draws": 2} | arguments)


@pytest.mark.parametrize(
    ("level", "kind"), [(95, ValueError), (np.nan, ValueError), ("95%", TypeError)]
)
def test_a_bad_level_is_named(level, kind):
    with pytest.raises(kind, match="`level`"):
        fitted().bootstrap(2).ci(level)
