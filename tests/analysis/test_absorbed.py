"""Standard errors beside categories that have too many levels to list."""

import pickle

import numpy as np
import pandas as pd
import pytest

from gradfit import GDRegressor, summarize
from gradfit.analysis.survey import sums
from gradfit.linalg import schur
from tests.analysis.peers import cluster_meat, partialled_out, real, sandwich, statistics


@pytest.fixture
def absorbing(monkeypatch):
    """Absorb on tables that are small enough for dense algebra to check."""
    monkeypatch.setattr(sums, "MOST_TERMS", 200)


def wages(weighted):
    table = real("wooldridge", "wagepan", ["nr", "year"], weighted)[:2400]
    return table.assign(job="j" + (table.hours // 100).astype(str))


def bartlett(scores, lags):
    apart = abs(np.subtract.outer(*[np.arange(len(scores))] * 2))
    return scores.T @ np.maximum(1 - apart / (lags + 1), 0) @ scores


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("categories", [["nr"], ["nr", "year", "job"]])
def test_every_kind_of_error_equals_dense_algebra(absorbing, summary_in_store, categories, weighted):
    table, numbers = wages(weighted), ["expersq", "union", "married"]
    x, residuals, leverages, rank = partialled_out(table, numbers, categories, "lwage")
    kept, n, scores = table[table.w > 0], len(x), x * residuals[:, None]
    room = np.where(leverages < 1 - 1e-9, 1 - leverages, np.inf)[:, None]
    men = kept.nr.nunique()
    kinds = [
        ({}, x.T @ x * (residuals @ residuals) / (n - rank)),
        ({"robust": True}, scores.T @ scores * n / (n - rank)),
        ({"robust": "HC2"}, scores.T @ (scores / room)),
        ({"robust": "HC3"}, scores.T @ (scores / room**2)),
        ({"hac": 3}, bartlett(scores, 3) * n / (n - rank)),
        ({"cluster": "nr"}, cluster_meat(scores, kept.nr) * men / (men - 1) * (n - 1) / (n - rank + men - 1)),
    ]
    for options, meat in kinds:
        ours = summary_in_store(table, numbers + categories, "lwage", "w" if weighted else None, **options)
        assert ours.degrees_of_freedom == n - rank
        assert list(ours.summed_up) == [name for name in categories if name != "year"]
        np.testing.assert_allclose(statistics(ours, numbers)[:, 1], sandwich(x, meat).diagonal() ** 0.5, 1e-8)


@pytest.mark.parametrize("settings", [{}, {"fit_intercept": False}])
@pytest.mark.filterwarnings("ignore:Without an intercept")
def test_absorbing_changes_no_figure(monkeypatch, settings):
    table = wages(True).query("w > 0")
    given = table[["expersq", "union", "nr", "year", "job"]], table.lwage, table.w
    model = GDRegressor(**settings).fit(*given)
    whole = summarize(model, *given)
    monkeypatch.setattr(sums, "MOST_TERMS", 200)
    ours = summarize(model, *given)
    assert (ours.summed_up, list(ours.terms)) == (whole.summed_up, list(whole.terms))
    assert (ours.terms["nr[c17]"].std_error, whole.terms["nr[c17]"].std_error > 0) == (None, True)
    assert ours.reference_levels == whole.reference_levels
    np.testing.assert_allclose(
        statistics(ours, ours.listed_terms), statistics(whole, ours.listed_terms), 1e-7
    )
    np.testing.assert_allclose([ours.r2, ours.f, ours.aic], [whole.r2, whole.f, whole.aic], 1e-8)
    for name, test in whole.columns.items():
        assert (ours.columns[name].df, ours.columns[name].f) == (test.df, pytest.approx(test.f, rel=1e-7))
    assert ours.columns["year"].vif == pytest.approx(whole.columns["year"].vif, rel=1e-8)


def tangled(shape, rng, n=1500):
    """Categories with redundant levels."""
    a = rng.integers(300, size=n)
    if shape == "nested in the largest":
        return a, a // 10, rng.integers(15, size=n)
    if shape == "nested in another":
        return a, (b := rng.integers(90, size=n)), b // 3
    if shape == "islands":
        return a, a // 6 * 2 + rng.integers(2, size=n), rng.integers(15, size=n)
    if shape == "a chain":
        return a, a + rng.integers(2, size=n)
    if shape == "age, year and birth":
        return a, (year := rng.integers(20, size=n)), year - a % 30
    if shape == "trade":
        i, j, year = rng.integers(18, size=n), rng.integers(18, size=n), rng.integers(6, size=n)
        return 18 * i + j, 6 * i + year, 6 * j + year
    return rng.integers(900, size=n), rng.integers(400, size=n), rng.integers(100, size=n)


SHAPES = [
    "nested in the largest",
    "nested in another",
    "islands",
    "a chain",
    "age, year and birth",
    "trade",
    "thin",
]


@pytest.mark.parametrize("iterating", [False, True])
@pytest.mark.parametrize("shape", SHAPES)
def test_redundant_levels_are_not_counted(absorbing, monkeypatch, shape, iterating):
    rng = np.random.default_rng(len(shape))
    table = pd.DataFrame(
        {f"c{j}": np.char.add("l", codes.astype(str)) for j, codes in enumerate(tangled(shape, rng))}
    )
    categories = list(table)
    table = table.assign(x=rng.normal(size=1500), y=rng.normal(size=1500), w=rng.uniform(1, 9, 1500))
    given = table[["x", *categories]], table.y, table.w
    model = GDRegressor().fit(*given)
    if iterating:
        monkeypatch.setattr(schur, "fits_as_matrix", lambda size: False)
    ours, (x, residuals, _, rank) = summarize(model, *given), partialled_out(table, ["x"], categories, "y")
    assert ours.degrees_of_freedom == 1500 - rank
    expected = np.linalg.norm(residuals) / np.linalg.norm(x) / np.sqrt(1500 - rank)
    assert ours.terms["x"].std_error == pytest.approx(expected, rel=1e-8)


@pytest.mark.parametrize("shape", ["islands", "age, year and birth", "thin", "crossed"])
def test_the_fits_own_elimination_gives_what_a_new_one_does(absorbing, monkeypatch, shape):
    monkeypatch.setattr(schur, "fits_as_matrix", lambda size: False)
    rng = np.random.default_rng(1)
    codes = rng.integers([[300], [40]], size=(2, 1500)) if shape == "crossed" else tangled(shape, rng)
    X = pd.DataFrame({f"c{j}": pd.Categorical(each) for j, each in enumerate(codes)})
    X, y = X.assign(x=rng.normal(size=1500)), rng.normal(size=1500)
    model = GDRegressor().fit(X, y)
    assert model.model_.statistics.hessian.form.last_elimination
    ours, anew = summarize(model, X, y), summarize(pickle.loads(pickle.dumps(model)), X, y)
    rank = np.linalg.matrix_rank(pd.get_dummies(X, dtype=float))
    assert ours.degrees_of_freedom == anew.degrees_of_freedom == 1500 - rank
    assert ours.terms["x"].std_error == pytest.approx(anew.terms["x"].std_error, rel=1e-9)


def test_a_number_that_the_levels_explain_is_named_and_the_rest_keep_their_errors(absorbing):
    table = wages(False)
    X, y = table[["educ", "union", "nr", "job"]], table.lwage
    ours, clean = (summarize(GDRegressor().fit(each, y), each, y) for each in (X, X.drop(columns="educ")))
    assert (ours.collinear, ours.spare_columns, ours.terms["educ"].std_error) == (
        [["educ", "nr"]],
        ["educ"],
        None,
    )
    assert ours.terms["union"].std_error == pytest.approx(clean.terms["union"].std_error, rel=1e-8)
    for found, expected in zip(ours.influential_rows, clean.influential_rows, strict=True):
        assert (found.row, found.cooks_distance) == (expected.row, pytest.approx(expected.cooks_distance))


def test_other_rows_or_weights_get_no_errors_from_what_the_fit_measured(absorbing):
    table = wages(False)
    X, y = table[["union", "nr", "job"]], table.lwage
    model = GDRegressor().fit(X, y)
    assert "not the least-squares fit" in summarize(model, X, y, table.hours).no_std_errors_because
    exact = np.argsort(abs(y - model.predict(X)).to_numpy())[:40]  # so the fit stays nearly the best
    w = np.where(np.isin(np.arange(2400), exact), 1.5, 1.0)
    ours, expected = summarize(model, X, y, w), summarize(GDRegressor().fit(X, y, w), X, y, w)
    assert ours.terms["union"].std_error == pytest.approx(expected.terms["union"].std_error, rel=1e-6)


def test_the_table_gives_tens_of_thousands_of_levels_one_line():
    rng = np.random.default_rng(0)
    firm = np.arange(60_000) % 20_000
    X = pd.DataFrame({"firm": pd.Categorical(firm), "x": rng.normal(size=60_000)})
    y = X.x + rng.normal(size=20_000)[firm] + rng.normal(size=60_000)
    model = GDRegressor().fit(X, y)
    ours = summarize(model, X, y)
    x, left = ((each - each.groupby(firm).transform("mean")).to_numpy() for each in (X.x, y))
    left = left - x * model.coef_[-1]
    assert ours.terms["x"].std_error == pytest.approx(np.sqrt(left @ left / 39_999 / (x @ x)), rel=1e-9)
    assert [row[:2] for row in ours.table()[3:]] == [["firm[...]", "19,999 terms"]]
    assert ours.terms["firm[7]"].coef == model.coef_[6]
    assert pickle.loads(pickle.dumps(ours)).to_dict() == ours.to_dict()

    leverages = 1 / 3 + x * x / (x @ x)
    distances = left**2 * (leverages - 1 / 3) / (1 - leverages) ** 2 / (left @ left / 39_999)
    assert [row.row for row in ours.influential_rows] == np.argsort(-distances)[:3].tolist()
    assert ours.influential_rows[0].cooks_distance == pytest.approx(distances.max(), rel=1e-8)
