import numpy as np
import pandas as pd
import pytest

from gradfit import GDRegressor, summarize

rng = np.random.default_rng(0)
N = 2000
a, b, c, noise = rng.normal(size=(4, N))


def shares(table, y, **settings):
    summary = summarize(GDRegressor(**settings).fit(table, y), table, y)
    return {each.column: each.share for each in summary.leading}


def test_independent_columns_share_by_the_variance_that_each_adds_whatever_their_units():
    kind = rng.choice(list("pq"), N)
    found = shares(
        pd.DataFrame({"a": a * 1e6, "kind": kind, "b": b / 1e6, "c": c}),
        a + 3 * b + 4 * (kind == "p") + noise,
    )
    assert list(found) == ["b", "kind", "a"]
    assert list(found.values()) == pytest.approx([9 / 14, 4 / 14, 1 / 14], abs=0.03)


def test_the_shares_are_the_steps_in_r2_of_nested_fits():
    table = pd.DataFrame({"a": a, "b": a + b})
    y = 3 * a + table.b + noise
    alone, both = (GDRegressor().fit(table[names], y).score(table[names], y) for names in (["a"], ["a", "b"]))
    assert shares(table, y) == pytest.approx({"a": alone / both, "b": 1 - alone / both}, abs=1e-3)


def test_a_column_gets_nothing_for_resembling_a_useful_one():
    assert shares(pd.DataFrame({"like": a + 0.3 * b, "a": a}), 2 * a + noise) == {
        "a": pytest.approx(1, abs=0.01)
    }


def test_nearly_equal_columns_with_huge_coefficients_do_not_lead():
    assert next(iter(shares(pd.DataFrame({"a": a, "twin": a + 1e-5 * b, "c": c}), a + 2 * c + noise))) == "c"


@pytest.mark.parametrize("n_rare", [1, 5])
@pytest.mark.parametrize("as_labels", [True, False])
def test_a_handful_of_rows_does_not_make_a_column_lead(n_rare, as_labels):
    is_rare = np.arange(N) < n_rare
    table = pd.DataFrame({"roof": np.where(is_rare, "clay", "tar") if as_labels else is_rare * 1.0, "a": a})
    assert list(shares(table, a + 1000 * is_rare + noise)) == ["a"]


def test_nothing_leads_where_nothing_is_explained():
    assert shares(pd.DataFrame({"a": a, "b": b}), noise) == {}


@pytest.mark.parametrize("settings", [{"degree": 2}, {"formula": "~ poly(a, 2) + b * c"}])
def test_a_column_gets_the_credit_for_all_its_terms(settings):
    table = pd.DataFrame({"c": c + 1000, "b": b + 50, "a": a})
    found = shares(table, 3 * a * a + 2 * b + c + 0.3 * b * c + noise, **settings)
    assert list(found) == ["a", "b", "c"]
    assert list(found.values()) == pytest.approx([18 / 23, 4 / 23, 1 / 23], abs=0.04)


def test_among_thousands_of_columns_the_strong_ones_are_found():
    wide = rng.normal(size=(300, 3000))
    y = 3 * wide[:, 2500] - 2 * wide[:, 7] + noise[:300]
    assert list(shares(wide, y, alpha=0.3, l1_ratio=1)) == ["x2500", "x7"]
