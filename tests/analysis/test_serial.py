"""Newey and West's standard errors."""

import numpy as np
import pandas as pd
import pytest

from gradfit import GDRegressor, InputError, summarize
from tests.analysis.peers import real, statistics, theirs, wls


def macro(weighted=False):
    table = real("AER", "USMacroG", weighted=weighted)[["consumption", "dpi", "unemp", "w"]]
    return table.assign(day=pd.Timestamp("1950-01-01") + pd.to_timedelta(91 * np.arange(len(table)), "D"))


def newey_west(table, inputs, lags):
    options = {"maxlags": lags, "use_correction": True}
    return wls(table, inputs, "consumption").fit(cov_type="HAC", cov_kwds=options, use_t=True)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("lags", [0, 1, 4, 90])  # the last reaches past a whole block
def test_errors_and_tests_equal_statsmodels(summary_in_store, lags, weighted):
    table, inputs = macro(weighted), ["dpi", "unemp"]
    ours = summary_in_store(table, inputs, "consumption", "w" if weighted else None, hac=lags)
    fit = newey_west(table, inputs, lags)
    np.testing.assert_allclose(statistics(ours, fit.params.index), theirs(fit), rtol=1e-8)
    np.testing.assert_allclose([ours.f, ours.f_p_value], [fit.fvalue, fit.f_pvalue], rtol=1e-7)
    assert (ours.covariance, ours.lags, ours.ordered_by) == ("HAC", lags, None)


@pytest.mark.parametrize("order", ["rising", "falling", "shuffled"])
def test_rows_are_taken_in_order_of_their_dates(summary_in_store, order):
    table = macro(weighted=True)
    fit = newey_west(table.assign(day=(table.day - pd.Timestamp(0)).dt.days), ["dpi", "day"], 4)
    given = {"rising": table, "falling": table[::-1], "shuffled": table.sample(frac=1, random_state=0)}[order]
    ours = summary_in_store(given, ["dpi", "day"], "consumption", "w", hac=4)
    np.testing.assert_allclose(statistics(ours, fit.params.index), theirs(fit), rtol=1e-7)
    assert "in order of 'day'" in str(ours)


def test_dates_that_repeat_leave_the_rows_in_their_order_and_say_so(summary_in_store):
    table = macro()
    table["day"] = np.tile(table.day[:102], 2)
    fit = newey_west(table.assign(day=(table.day - pd.Timestamp(0)).dt.days), ["dpi", "day"], 3)
    ours = summary_in_store(table, ["dpi", "day"], "consumption", hac=3)
    np.testing.assert_allclose(statistics(ours, fit.params.index), theirs(fit), rtol=1e-7)
    assert "not in order of 'day'" in ours.warnings()[0]


def test_the_lags_can_be_left_to_the_rule_of_thumb_and_must_make_sense():
    table = macro()
    X, y = table[["dpi"]], table.consumption
    model = GDRegressor().fit(X, y)
    assert summarize(model, X, y, hac=True).to_dict() == summarize(model, X, y, hac=4).to_dict()
    for lags in (-1, 2.5, "4", 204):
        with pytest.raises(InputError, match="lags"):
            summarize(model, X, y, hac=lags)
