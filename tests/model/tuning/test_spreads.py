"""`standardize`: a penalty that does not depend on units or names."""

import warnings

import numpy as np
import pytest
from scipy import sparse
from sklearn.linear_model import ElasticNet

from gradfit import GDRegressor, UnitsWarning
from tests.model.tuning.plain import some_signal, spreads, terms_of, with_categories


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("store", [np.asarray, np.asfortranarray, sparse.csr_array])
def test_the_penalty_is_on_standardised_terms_and_coef_is_in_the_users_units(store, fit_intercept):
    X, y = some_signal(300, 6)
    X[:, 5], X[:, 4] = 7 + 3 * (np.arange(300) < 4), np.arange(300) % 3 == 0
    X, w = X * [1e3, 1, 1e-3, 1, 10, 1], np.random.default_rng(0).integers(0, 4, 300).astype(float)
    given = {"alpha": 0.02, "l1_ratio": 0.5, "fit_intercept": fit_intercept}
    model = GDRegressor(standardize=True, **given).fit(store(X), y, w)
    peer = ElasticNet(tol=1e-14, max_iter=10**6, **given).fit(X / spreads(X, w), y, w)
    np.testing.assert_allclose(model.coef_ * spreads(X, w), peer.coef_, atol=1e-8)


@pytest.mark.parametrize("steps", [{"loss": "quantile"}, {"loss": "huber"}, {"learning_rate": 0.02}], ids=str)
def test_it_holds_for_other_losses_and_for_steps(steps):
    X, y = some_signal(200, 3)
    given = {"alpha": 0.1, "l1_ratio": 0.5, "max_iter": 50_000, **steps}
    model, scaled = (
        GDRegressor(standardize=True, **given).fit(X, y),
        GDRegressor(**given).fit(X / X.std(0), y),
    )
    np.testing.assert_allclose(model.coef_ * X.std(0), scaled.coef_, atol=1e-4)


def test_a_rare_level_is_shrunk_harder_than_a_common_one():
    rng = np.random.default_rng(0)
    X = np.c_[np.arange(2000) == 0, np.arange(2000) % 2].astype(float)
    y = X @ [1.0, 1.0] + 1e-3 * rng.standard_normal(2000)
    rare, common = GDRegressor(alpha=0.1, standardize=True).fit(X, y).coef_
    assert common == pytest.approx(1 / 1.1, abs=1e-3)
    assert rare < 0.25


@pytest.mark.parametrize("given", [{}, {"l1_ratio": 1}, {"l1_ratio": 0.5}, {"loss": "huber"}], ids=str)
@pytest.mark.parametrize("seed", range(3))
def test_predictions_depend_on_neither_units_nor_names(seed, given):
    X, y = with_categories(seed=seed)
    new = X.assign(town=np.roll(X.town, 1), kind=np.roll(X.kind, 2))

    def restated(frame):
        backward = {
            name: frame[name].map(lambda level: f"level{99 - int(level[-2:])}")
            for name in ("side", "kind", "town")
        }
        return frame.assign(
            area=frame.area * 1e4, age=2020 - frame.age / 12, flag=5 - 300 * frame.flag, **backward
        )

    first, second = (GDRegressor(alpha="cv", **given).fit(each, y) for each in (X, restated(X)))
    assert second.alpha_ == pytest.approx(first.alpha_, rel=1e-7)
    np.testing.assert_allclose(second.predict(restated(new)), first.predict(new), atol=1e-6)


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_nor_on_the_targets_units(l1_ratio):
    X, y = some_signal(80, 20)
    first, second = (GDRegressor(alpha="cv", l1_ratio=l1_ratio).fit(X, each) for each in (y, 1e6 * y))
    np.testing.assert_allclose(second.predict(X), 1e6 * first.predict(X), rtol=1e-8)


@pytest.mark.parametrize("loss", [{}, {"loss": "huber", "epsilon": 1.0}], ids=str)
@pytest.mark.parametrize("d", [5, 150])
def test_nothing_is_learned_from_rows_that_are_held_out(d, loss):
    """Rows that are in no fold's training rows, however wild, leave the other held-out rows' loss alone."""
    X, y = some_signal(60, d)
    X[:, 3] = np.arange(60) == 7
    wild = X.copy()
    wild[50:] = 1000 * np.random.default_rng(0).standard_normal((10, d))
    given = {"alpha": [1, 0.1], "cv": [(np.arange(40), np.arange(40, 50))], **loss}
    first, second = (GDRegressor(**given).fit(each, y).cv_results_["loss"] for each in (X, wild))
    np.testing.assert_allclose(second, first, rtol=1e-6)


def test_levels_are_standardised_as_their_indicators_are():
    X, y = with_categories()
    model = GDRegressor(alpha=0.05, standardize=True).fit(X, y)
    np.testing.assert_allclose(model.model_.spreads, spreads(terms_of(model, X)), rtol=1e-9)


def test_a_penalty_on_widely_different_columns_says_so_once():
    X, y = with_categories()
    with pytest.warns(UnitsWarning, match="such as 'flag'.*such as 'area'.*standardize=True") as heard:
        GDRegressor(alpha=0.1).fit(X[["area", "age", "flag"]], np.c_[y, -y])
    assert len(heard) == 1


@pytest.mark.parametrize(
    "given",
    [{"alpha": 0}, {"standardize": False}, {"standardize": True}, {"alpha": "cv"}, {"scale": 0.03}],
    ids=str,
)
def test_it_says_nothing_once_the_user_has_chosen_or_if_only_levels_are_rare(given):
    X, y = with_categories()
    given = dict(given)
    X[["area", "age"]] *= given.pop("scale", 1)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert GDRegressor(**{"alpha": 0.1} | given).fit(X.assign(constant=3.0), y).converged_


@pytest.mark.parametrize(
    "given", [{}, {"l1_ratio": 1}, {"alpha": 1, "standardize": True}, {"loss": "huber"}], ids=str
)
def test_two_levels_fit_alike_when_they_are_spelt_as_yes_and_no(given):
    X, y = with_categories()
    yes_no = X.assign(side=X.side.map({"side00": "N", "side01": "Y"}))
    first, second = (GDRegressor(**{"alpha": "cv"} | given).fit(each, y) for each in (X, yes_no))
    assert len(second.coef_) == len(first.coef_) - 1
    np.testing.assert_allclose(second.predict(yes_no), first.predict(X), atol=1e-6)
