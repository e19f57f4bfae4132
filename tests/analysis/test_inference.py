"""Standard errors and intervals where rows of leverage 1, weights and weak directions meet."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

from gradfit import GDRegressor, summarize

ROBUST = ["HC0", "HC1", "HC2", "HC3"]


def with_a_lone_level(name, weighted):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.normal(size=200), "c": [name, *rng.choice(["k", "m"], 199)]})
    y = X.x.to_numpy() + rng.normal(size=200) * (1 + abs(X.x.to_numpy()))
    return X, y, 1e5 * rng.lognormal(size=200) if weighted else np.ones(200)


def robust_summary(X, y, w, kind):
    return summarize(GDRegressor().fit(X, y, w), X, y, w, robust=kind)


@pytest.mark.parametrize("kind", ROBUST)
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(("name", "withheld"), [("z", ["c[z]"]), ("a", ["intercept", "c[k]", "c[m]"])])
def test_what_rests_on_a_lone_row_has_no_robust_error_and_the_rest_keep_theirs(
    name, withheld, weighted, kind
):
    X, y, w = with_a_lone_level(name, weighted)
    summary = robust_summary(X, y, w, kind)
    assert [term for term, each in summary.terms.items() if each.std_error is None] == withheld
    assert summary.no_robust_error == withheld
    assert "leverage 1" in repr(summary)
    others = np.c_[np.ones(200), X.x, X.c == "m"][1:]
    expected = sm.WLS(y[1:], others, w[1:]).fit(cov_type=kind).bse[1]
    expected *= np.sqrt(200 / 199) if kind == "HC1" else 1  # its factor counts the lone row
    assert summary.terms["x"].std_error == pytest.approx(expected, rel=1e-8)


def test_a_level_whose_other_rows_have_no_weight_is_a_lone_row():
    X, y, w = with_a_lone_level("z", weighted=True)
    X.loc[1:5, "c"], w[1:6] = "z", 0
    assert robust_summary(X, y, w, "HC3").no_robust_error == ["c[z]"]


def test_a_row_of_leverage_one_needs_no_column_of_its_own():
    X, y, w = with_a_lone_level("k", weighted=False)
    X["twin"] = X.x + (X.index == 7)
    assert robust_summary(X, y, w, "HC2").no_robust_error == ["x", "twin"]


@pytest.mark.parametrize("far", [1e6, 1e7, 1e9])
def test_a_row_so_far_out_that_its_leverage_rounds_to_one(far):
    X, y, w = with_a_lone_level("k", weighted=False)
    X.loc[7, "x"] = far
    assert "x" in robust_summary(X, y, w, "HC3").no_robust_error


@pytest.mark.parametrize("levels", [0, 400])
@pytest.mark.parametrize("far", [999_999, 999_999_999])
def test_hc3_has_no_errors_beside_a_row_that_is_far_out_in_two_columns(far, levels):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(1200, 2)), columns=["a", "b"])
    y = X.a.to_numpy() + rng.normal(size=1200)
    X.loc[7] = 10.0 * far
    if levels:
        X["c"] = pd.Categorical(np.arange(1200) % levels)
    assert {"a", "b"} <= set(robust_summary(X, y, None, "HC3").no_robust_error)
    assert not robust_summary(X, y, None, "HC1").no_robust_error


@pytest.mark.parametrize("unit", [1e-12, 1e9])
@pytest.mark.parametrize("learn", ["fit", "partial_fit"])
def test_nothing_depends_on_the_unit_of_the_weights(learn, unit):
    X, y, w = with_a_lone_level("k", weighted=True)
    found = []
    for weights in (w, w * unit):
        model = getattr(GDRegressor(), learn)(X, y, weights)
        errors = [
            summarize(model, X, y, weights, robust=kind).terms["x"].std_error for kind in (False, "HC3")
        ]
        bounds = model.predict_interval(X), model.predict_interval(X, sample_weight=weights)
        found.append(np.r_[errors, np.ravel(bounds)])
    np.testing.assert_allclose(*found, rtol=1e-8)


@pytest.mark.parametrize("learn", ["fit", "partial_fit"])
@pytest.mark.parametrize("degree", [3, 4])
def test_intervals_use_every_direction_that_the_fit_resolved(degree, learn):
    rng = np.random.default_rng(degree)
    year, later, w = rng.uniform(1980, 2020, 150), np.array([1975.0, 2000, 2035]), rng.uniform(1, 9, 150)
    y = np.cos(year / 7) + 0.2 * rng.normal(size=150)
    peer = sm.WLS(y, np.vander((year - 2000) / 20, degree + 1), w).fit()
    expected = peer.get_prediction(np.vander((later - 2000) / 20, degree + 1), weights=w.mean())
    model = getattr(GDRegressor(), learn)(np.vander(year, degree + 1)[:, :-1], y, w)
    found = model.predict_interval(np.vander(later, degree + 1)[:, :-1])
    np.testing.assert_allclose(np.diff(found), np.diff(expected.conf_int(obs=True)), rtol=1e-4)
