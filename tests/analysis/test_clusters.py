"""Clustered standard errors."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse, stats

from gradfit import GDRegressor, InputError, summarize
from gradfit.analysis.inference import clusters
from tests.analysis.peers import cluster_meat, partialled_out, real, sandwich, statistics, theirs, wls


def fatalities(weighted):
    table = real("AER", "Fatalities", ["year"], weighted)
    return table.assign(rate=10_000 * table.fatal / table["pop"], region=table.state.str[0])


def test_the_beer_tax_has_fixests_error(summary_in_store):
    summary = summary_in_store(fatalities(False), ["beertax", "state", "year"], "rate", cluster="state")
    tax = summary.terms["beertax"]
    assert (round(tax.coef, 6), round(tax.std_error, 6)) == (-0.639980, 0.357078)
    assert tax.p_value == pytest.approx(2 * stats.t.sf(abs(tax.t), 47))
    assert (summary.clusters, summary.nested_in_clusters) == ({"state": 48}, ["state"])
    assert summary.terms["intercept"].std_error is summary.terms["state[ca]"].std_error is None
    assert [row[0] for row in summary.table()[-2:]] == ["year[c1988]", "state[...]"]
    assert summary.f_degrees_of_freedom == [7, 47]


@pytest.mark.parametrize("weighted", [False, True])
def test_a_column_outside_the_model_gives_statsmodels_errors_and_tests(summary_in_store, weighted):
    table, inputs = fatalities(weighted), ["beertax", "unemp", "year", "income"]
    ours = summary_in_store(table, inputs, "rate", "w" if weighted else None, cluster="state")
    groups = pd.factorize(table.state[table.w > 0])[0]
    fit = wls(table, inputs, "rate").fit(cov_type="cluster", cov_kwds={"groups": groups}, use_t=True)
    np.testing.assert_allclose(statistics(ours, fit.params.index), theirs(fit), rtol=1e-8)
    years = fit.f_test(np.eye(10)[3:9])
    np.testing.assert_allclose(
        [ours.f, ours.f_p_value, ours.columns["year"].f, ours.columns["year"].p_value],
        [fit.fvalue, fit.f_pvalue, years.fvalue, years.pvalue],
        rtol=1e-8,
    )


@pytest.mark.parametrize(
    ("categories", "ways", "counted"),
    [
        ([], ["state", "year"], 3),
        (["state"], ["state", "year"], 3),
        (["state", "year"], ["state", "year"], 3),
        (["state", "year"], ["region"], 3 + 6),
        (["state", "region", "year"], ["region"], 3 + 6),
        (["region", "year"], ["state"], None),
    ],
)
def test_nested_levels_are_left_out_of_the_small_sample_factor(summary_in_store, categories, ways, counted):
    table, numbers = fatalities(True), ["beertax", "unemp"]
    ours = summary_in_store(table, numbers + categories, "rate", "w", cluster=ways)
    x, residuals, _, rank = partialled_out(table, numbers, categories, "rate")
    kept = table[table.w > 0]
    n, count = len(kept), min(kept[way].nunique() for way in ways)
    meat = cluster_meat(x * residuals[:, None], *(kept[way] for way in ways))
    expected = sandwich(x, meat) * count / (count - 1) * (n - 1) / (n - (counted or rank))
    np.testing.assert_allclose(statistics(ours, numbers)[:, 1], expected.diagonal() ** 0.5, rtol=1e-8)


def small(seed, n_rows=60):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n_rows, 3)) * [1, 10, 0.1], columns=["a", "b", "c"])
    y = X.a + rng.normal(size=n_rows)
    return X, y, rng.integers(4, size=n_rows), rng.integers(5, size=n_rows), GDRegressor().fit(X, y)


@pytest.mark.parametrize("seed", range(6))
def test_a_two_way_covariance_loses_its_negative_eigenvalues(seed):
    X, y, first, second, model = small(seed)
    ours, A = summarize(model, X, y, cluster=[first, second]), np.c_[np.ones(60), X]
    meat = cluster_meat(A * (y - model.predict(X)).to_numpy()[:, None], first, second)
    values, vectors = np.linalg.eigh(sandwich(A, meat) * 4 / 3 * 59 / 56)
    expected = np.sqrt(np.square(vectors) @ np.maximum(values, 0))
    np.testing.assert_allclose(statistics(ours, ours.terms)[:, 1], expected, rtol=1e-8)
    assert ours.repaired_covariance == (values[0] < 0) == ("negative eigenvalues" in str(ours))


def test_labels_may_come_in_any_container():
    X, y, first, second, model = small(0)
    words = np.array(list("wxyz"))[first]
    expected = summarize(model, X.assign(g=first), y, cluster="g").terms
    for labels in (
        first,
        first * 1e9 + 0.5,
        words,
        list(words),
        pd.Categorical(words),
        pl.Series(words),
        [first],
    ):
        assert summarize(model, X, y, cluster=labels).terms["a"].t == pytest.approx(expected["a"].t)
    assert summarize(model, sparse.csr_array(X), y, cluster=first).terms["a"].t == pytest.approx(
        expected["a"].t
    )
    both = X.assign(g=first, h=second)
    expected = summarize(model, both, y, cluster=("g", "h")).terms
    for labels in (
        np.c_[first, second],
        both[["g", "h"]],
        ["g", second],
        pl.DataFrame({"g": first, "h": second}),
    ):
        assert summarize(model, both, y, cluster=labels).terms["a"].t == pytest.approx(expected["a"].t)


def test_a_cluster_for_each_row_gives_hc1():
    X, y, _, _, model = small(1)
    alone, robust = summarize(model, X, y, cluster=np.arange(60)), summarize(model, X, y, robust=True)
    assert alone.terms["b"].std_error == pytest.approx(robust.terms["b"].std_error, rel=1e-12)


def test_a_gap_among_the_clusters_is_refused_unless_its_row_is_left_out(summary_in_store):
    table = fatalities(False)
    table.loc[[3, 200], "region"], table.loc[3, "unemp"] = None, np.nan
    given = ["beertax", "unemp"], "rate", "w", {"missing": "drop"}
    with pytest.raises(InputError, match=r"'region' has no value at (row 200 |line 202)"):
        summary_in_store(table, *given, cluster="region")
    table.loc[200, "w"] = 0
    ours = summary_in_store(table, *given, cluster="region")
    expected = summary_in_store(table.drop([3, 200]), *given, cluster="region")
    assert ours.terms["unemp"].std_error == pytest.approx(expected.terms["unemp"].std_error, rel=1e-10)


def test_few_clusters_draw_a_warning_and_test_no_more_terms_than_they_can():
    X, y, first, _, model = small(2)
    ours = summarize(model, X, y, cluster=first % 3)
    assert "only 3 clusters" in str(ours)
    assert ours.f is ours.f_p_value is None
    with pytest.raises(InputError, match="at least two clusters"):
        summarize(model, X, y, cluster=np.zeros(60))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cluster": "a", "hac": 2}, "not both"),
        ({"cluster": "a", "robust": "HC3"}, "cannot be combined"),
        ({"cluster": []}, "one column or two"),
        ({"cluster": np.zeros((60, 3))}, "one column or two"),
        ({"cluster": ["a", "b", "c"]}, "one or two columns"),
        ({"cluster": True}, "a column's name"),
        ({"cluster": "d"}, "no column 'd'"),
    ],
)
def test_bad_clusters_are_refused(options, message):
    X, y, _, _, model = small(0)
    with pytest.raises(InputError, match=message):
        summarize(model, X, y, **options)


def test_a_product_with_a_nested_category_is_nested_too():
    table = fatalities(False).assign(era=lambda each: np.where(each.year < "c1985", "early", "late"))
    table["cell"] = table.state + table.era
    errors = []
    for terms in "state * era", "state:era", "cell":
        model = GDRegressor(formula=f"rate ~ beertax + {terms}").fit(table)
        errors.append(summarize(model, table, cluster="state").terms["beertax"].std_error)
    np.testing.assert_allclose(errors, errors[-1], rtol=1e-9)


@pytest.mark.parametrize(
    ("settings", "with_errors"),
    [
        ({"formula": "~ beertax + unemp * state"}, ["beertax"]),
        ({"degree": 2}, ["beertax^2", "beertax unemp", "unemp^2"]),
    ],
)
def test_the_reference_levels_own_slope_has_no_clustered_error(settings, with_errors):
    table = fatalities(False)
    X = table[["beertax", "unemp", "state"]]
    ours = summarize(GDRegressor(**settings).fit(X, table.rate), X, table.rate, cluster="state")
    assert [name for name, term in ours.terms.items() if term.std_error is not None] == with_errors


@pytest.mark.parametrize("n_levels", [5, 300], ids=["dense", "coded"])
def test_sums_over_parts_of_the_rows_add_up_to_the_same_errors(monkeypatch, n_levels):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.normal(size=3000), "kind": pd.Categorical(rng.integers(n_levels, size=3000))})
    y, weights, groups = rng.normal(size=3000), rng.uniform(1, 2, 3000), rng.integers(40, size=3000)
    model = GDRegressor().fit(X, y, weights)
    whole = summarize(model, X, y, weights, cluster=groups)
    monkeypatch.setattr(clusters, "split", lambda *_: [(0, 1024), (1024, 2048), (2048, 3000)])
    in_parts = summarize(model, X, y, weights, cluster=groups)
    assert in_parts.terms["x"].std_error == pytest.approx(whole.terms["x"].std_error, rel=1e-12)


def test_a_series_and_a_column_of_the_same_name_are_two_ways():
    table = fatalities(False)
    X, years = table[["beertax", "region"]], table.year.rename("region")
    model = GDRegressor().fit(X, table.rate)
    first, second, by_labels = (
        summarize(model, X, table.rate, cluster=ways).terms["beertax"].std_error
        for ways in ([years, "region"], ["region", years], [years.to_numpy(), table.region.to_numpy()])
    )
    assert (first, second) == pytest.approx((by_labels, by_labels))
