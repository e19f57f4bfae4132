"""The rows that move a fit most."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

from gradfit import GDRegressor, summarize
from tests.analysis.peers import real, wls


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("inputs", [["union", "expersq", "year"], ["union", "nr"]])
def test_the_rows_and_their_figures_are_statsmodels(summary_in_store, inputs, weighted):
    table = real("wooldridge", "wagepan", ["nr", "year"], weighted)[:1200]
    table.loc[[2, 500], "union"] = np.nan
    ours = summary_in_store(table, inputs, "lwage", "w", {"missing": "drop"}).influential_rows
    complete = table.dropna(subset="union")
    model = wls(complete, inputs, "lwage")
    fit = sm.OLS(model.wendog, model.wexog).fit()
    theirs = fit.get_influence()
    top = np.argsort(-theirs.cooks_distance[0])[:3]
    assert [row.row for row in ours] == complete.index[complete.w > 0][top].tolist()
    assert all(row.place in (None, f"line {row.row + 2}") for row in ours)
    inside = theirs.resid_studentized_internal[top]
    outside = inside * np.sqrt((fit.df_resid - 1) / (fit.df_resid - inside**2))
    np.testing.assert_allclose(
        [[row.cooks_distance, row.leverage, row.studentized_residual] for row in ours],
        np.c_[theirs.cooks_distance[0][top], theirs.hat_matrix_diag[top], outside],
        rtol=1e-8,
    )


def test_a_row_that_alone_settles_a_slope_comes_first_and_a_levels_only_row_is_passed_over():
    table = real("datasets", "anscombe")
    X = table[["x4"]].assign(kind=["lone", *"ababababab"])
    ours = summarize(GDRegressor().fit(X, table.y4), X, table.y4)
    first, *others = ours.influential_rows
    assert (first.row, first.leverage, first.cooks_distance) == (7, 1, None)
    assert 0 not in [row.row for row in others]
    assert "row 7 (leverage 1)" in str(ours)


def test_each_target_has_rows_of_its_own():
    rng = np.random.default_rng(0)
    X, Y = rng.normal(size=(100, 2)), pd.DataFrame(rng.normal(size=(100, 2)), columns=["a", "b"])
    Y.loc[10, "a"] = Y.loc[20, "b"] = 50
    ours = summarize(GDRegressor().fit(X, Y), X, Y)
    assert [ours[name].influential_rows[0].row for name in Y] == [10, 20]
