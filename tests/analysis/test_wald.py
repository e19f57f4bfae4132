"""The F tests, the information criteria and variance inflation."""

import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from statsmodels.stats.outliers_influence import variance_inflation_factor

from gradfit import GDRegressor, summarize
from tests.analysis.peers import design, real, wls
from tests.reference import tame

INPUTS = ["rank", "discipline", "yrs.since.phd", "yrs.service"]


@pytest.mark.parametrize("robust", [False, "HC1", "HC3"])
@pytest.mark.parametrize("weighted", [False, True])
def test_tests_and_criteria_equal_statsmodels(summary_in_store, weighted, robust):
    table = real("carData", "Salaries", weighted=weighted)
    ours = summary_in_store(table, INPUTS, "salary", "w" if weighted else None, robust=robust).to_dict()
    fit = wls(table, INPUTS, "salary").fit(cov_type=robust or "nonrobust", use_t=True)
    found = [ours[key] for key in ("f", "f_p_value", "aic", "bic")]
    np.testing.assert_allclose(found, [fit.fvalue, fit.f_pvalue, fit.aic, fit.bic], rtol=1e-8)
    assert list(ours["columns"]) == INPUTS
    for name, test in ours["columns"].items():
        expected = fit.f_test(np.eye(6)[fit.params.index.str.startswith(name)])
        np.testing.assert_allclose(
            [test["f"], test["p_value"]], [expected.fvalue, expected.pvalue], rtol=1e-8
        )
        assert test["df"] == expected.df_num
    json.dumps(ours, allow_nan=False)


def test_the_wage_equation_has_its_f():
    table = real("AER", "CPS1988")
    X = table[["education", "ethnicity", "experience"]].assign(
        both=table.education * (table.ethnicity == "cauc"), square=table.experience**2
    )
    ours = summarize(GDRegressor().fit(X, np.log(table.wage)), X, np.log(table.wage))
    assert "F(5, 28149) 2834.022" in str(ours)


def test_variance_inflation_is_statsmodels_and_for_a_category_fox_and_monettes():
    table = real("carData", "Salaries")
    ours = summarize(GDRegressor().fit(table[INPUTS], table.salary), table, table.salary).columns
    A = design(table, INPUTS).to_numpy()
    for place, name in enumerate(INPUTS[1:], 3):
        assert ours[name].vif == pytest.approx(variance_inflation_factor(A, place), rel=1e-9)
    R, det = np.corrcoef(A[:, 1:].T), np.linalg.det
    assert ours["rank"].vif == pytest.approx((det(R[:2, :2]) * det(R[2:, 2:]) / det(R)) ** 0.5, rel=1e-9)


@pytest.mark.parametrize("robust", [False, True])
def test_a_column_is_tested_with_all_its_powers_and_products(robust):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"year": rng.uniform(1990, 2020, 200), "x": rng.normal(size=200)})
    y = 0.01 * X.year + X.x + rng.normal(size=200)
    ours = summarize(GDRegressor(degree=3).fit(X, y), X, y, robust=robust).columns["year"]
    powers = [(i, j) for i in range(4) for j in range(4 - i)]
    A = np.array([((X.year - 2005) / 10) ** i * X.x**j for i, j in powers]).T
    fit = sm.OLS(y, A).fit(cov_type="HC1" if robust else "nonrobust")
    assert (ours.df, ours.f) == (6, pytest.approx(fit.f_test(np.eye(10)[4:]).fvalue, rel=1e-7))


@pytest.mark.parametrize("robust", [False, True])
def test_collinear_columns_are_tested_for_what_they_add(robust):
    rng = np.random.default_rng(0)
    town = rng.integers(6, size=300)
    X = pd.DataFrame(
        {"land": pd.Categorical(town // 2), "town": pd.Categorical(town), "x": rng.normal(size=300)}
    )
    X, y = X.assign(twin=2 * X.x, same=1.0), X.x + 0.1 * town + rng.normal(size=300)
    ours = summarize(GDRegressor().fit(X, y), X, y, robust=robust)
    A = np.c_[np.ones(300), X.x, np.eye(3)[town // 2][:, 1:], np.eye(6)[town][:, 1::2]]
    fit = sm.OLS(y, A).fit(cov_type="HC1" if robust else "nonrobust")
    assert {name: test.df for name, test in ours.columns.items() if test.df} == {"town": 3}
    np.testing.assert_allclose(
        [ours.f, ours.columns["town"].f], [fit.fvalue, fit.f_test(np.eye(7)[4:]).fvalue]
    )
    assert ours.columns["x"].f is ours.columns["x"].vif is None


@pytest.mark.parametrize("robust", [False, True])
@pytest.mark.parametrize("constant", [False, True])
def test_without_an_intercept_every_term_is_tested_unless_one_stands_in(constant, robust):
    X, y = tame(50, 2)
    X = sm.add_constant(X) if constant else X
    ours = summarize(GDRegressor(fit_intercept=False).fit(X, y), X, y, robust=robust)
    assert ours.f == pytest.approx(
        sm.OLS(y, X).fit(cov_type="HC1" if robust else "nonrobust").fvalue, rel=1e-8
    )


def test_a_category_of_hundreds_of_levels_is_tested_by_a_fit_without_it():
    table = real("wooldridge", "wagepan", ["nr"], weighted=False)[:2400]
    ours = summarize(GDRegressor().fit(table[["union", "nr"]], table.lwage), table, table.lwage).columns["nr"]
    f, _, df = wls(table, ["union", "nr"], "lwage").fit().compare_f_test(wls(table, ["union"], "lwage").fit())
    assert (ours.df, ours.f) == (df, pytest.approx(f, rel=1e-8))


def test_a_category_of_hundreds_of_levels_has_its_robust_test():
    table = real("wooldridge", "wagepan", ["nr"], weighted=False)[:2400]
    model = GDRegressor().fit(table[["union", "nr"]], table.lwage)
    ours = summarize(model, table, table.lwage, robust=True)
    fit = wls(table, ["union", "nr"], "lwage").fit(cov_type="HC1")
    np.testing.assert_allclose(
        [ours.f, ours.columns["nr"].f], [fit.fvalue, fit.f_test(np.eye(301)[2:]).fvalue]
    )


def test_an_exact_or_penalised_fit_has_no_tests():
    X, y = tame(40, 2)
    for model, target in (GDRegressor(), X[:, 0]), (GDRegressor(alpha=1.0), y):
        ours = summarize(model.fit(X, target), X, target)
        assert (ours.f, ours.aic, ours.columns, ours.influential_rows) == (None, None, {}, [])
