import numpy as np
import pytest
import statsmodels.api as sm
from sklearn.preprocessing import PolynomialFeatures

from gradfit import DataWarning, GDRegressor, InputError
from gradfit.descent import geometry
from tests.reference import tame


def expected(A, y, new, level=0.95, w=1.0, new_w=1.0):
    new_w = np.broadcast_to(new_w, len(new))
    return sm.WLS(y, A, w).fit().get_prediction(new, weights=new_w).conf_int(obs=True, alpha=1 - level)


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("degree", [1, 3])
def test_intervals_equal_statsmodels(degree, fit_intercept):
    X, y = tame(90, 2)
    w, terms = np.linspace(0.5, 3, 90), PolynomialFeatures(degree, include_bias=fit_intercept).fit_transform
    model, new = GDRegressor(degree=degree, fit_intercept=fit_intercept).fit(X, y, w), 2 * X[:12]
    np.testing.assert_allclose(
        model.predict_interval(new, 0.9), expected(terms(X), y, terms(new), 0.9, w, w.mean()), 1e-8
    )
    np.testing.assert_allclose(
        model.predict_interval(new, sample_weight=w[:12]),
        expected(terms(X), y, terms(new), 0.95, w, w[:12]),
        1e-8,
    )


def test_each_target_has_its_intervals():
    X, y = tame(50, 2)
    Y, A = np.c_[y, np.cos(y), y**2], sm.add_constant(X)
    bounds = GDRegressor().fit(X, Y).predict_interval(X)
    assert bounds.shape == (50, 3, 2)
    np.testing.assert_allclose(bounds[:, 1], expected(A, Y[:, 1], A), 1e-8)


def test_intervals_follow_partial_fit_and_the_textbooks_descent():
    X, y = tame(600, 2)
    A, online = sm.add_constant(X), GDRegressor()
    for part in np.array_split(np.arange(600), 3):
        online.partial_fit(X[part], y[part])
    np.testing.assert_allclose(online.predict_interval(X), expected(A, y, A), 1e-8)
    textbook = GDRegressor(learning_rate=0.1, max_iter=20_000).fit(X, y)
    np.testing.assert_allclose(np.diff(textbook.predict_interval(X)), np.diff(expected(A, y, A)), 1e-8)


@pytest.mark.parametrize(
    ("settings", "rows", "level", "words"),
    [
        ({"alpha": 1.0}, 30, 0.95, "penalty"),
        ({"loss": "quantile"}, 30, 0.95, "quantile"),
        ({"learning_rate": 0.01, "max_iter": 2, "tol": None}, 30, 0.95, "did not converge"),
        ({}, 3, 0.95, "as many terms as rows"),
        ({}, 30, 95, "between 0 and 1"),
    ],
)
def test_invalid_intervals_are_refused_with_the_reason(settings, rows, level, words):
    X, y = tame(rows, 2)
    with pytest.raises(InputError, match=words):
        GDRegressor(**settings).fit(X, y).predict_interval(X, level)


@pytest.mark.parametrize("weighted", [False, True])
def test_intervals_for_the_mean_equal_statsmodels(weighted):
    X, y = tame(90, 2)
    w, new = np.linspace(0.5, 3, 90) if weighted else np.ones(90), 2 * X[:12]
    theirs = sm.WLS(y, sm.add_constant(X), w).fit().get_prediction(sm.add_constant(new), weights=np.ones(12))
    found = GDRegressor().fit(X, y, w).predict_interval(new, 0.9, mean=True)
    np.testing.assert_allclose(found, theirs.conf_int(alpha=0.1), 1e-9)


def test_a_sampled_hessian_gives_the_means_interval_to_a_few_per_cent_and_says_so(monkeypatch):
    monkeypatch.setattr(geometry, "sample_stride", lambda rows: 4)
    X, y = tame(20_000, 5)
    exact = GDRegressor().partial_fit(X, y).predict_interval(X[:200], mean=True)
    with pytest.warns(DataWarning, match="a few per cent"):
        found = GDRegressor().fit(X, y).predict_interval(X[:200], mean=True)
    np.testing.assert_allclose(np.diff(found), np.diff(exact), 0.1)
