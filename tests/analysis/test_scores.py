import numpy as np
import pandas as pd
import pytest
from scipy.special import huber
from sklearn.linear_model import QuantileRegressor
from sklearn.metrics import mean_pinball_loss

from gradfit import GDRegressor, compare, summarize
from gradfit.analysis.validation.holdout import held_out
from gradfit.inputs.lookup import as_table
from gradfit.problem.settings import Settings
from gradfit.rows.holdout import split_rows

rng = np.random.default_rng(0)
X = rng.normal(size=(400, 2))
y = X @ [1, 2] + rng.exponential(2, 400)
w = rng.uniform(0, 2, 400)
rows = as_table(X, y, w, Settings()).rows
parts = split_rows(rows, None, Settings()).parts(rows.block)


def quantile_fit(chosen, quantile=0.9):
    return QuantileRegressor(quantile=quantile, alpha=0).fit(X[chosen], y[chosen], w[chosen])


def test_a_quantile_fit_is_summed_up_by_pinball_loss_and_coverage():
    summary = summarize(GDRegressor(loss="quantile", quantile=0.9).fit(X, y, w), X, y, w)
    predicted, own = quantile_fit(slice(None)).predict(X), summary.own_terms
    assert own.pinball_loss == pytest.approx(mean_pinball_loss(y, predicted, alpha=0.9, sample_weight=w))
    assert own.coverage == pytest.approx(np.average(y <= predicted + 1e-7, weights=w))
    assert "Pinball loss" in str(summary)
    assert "R2" not in str(summary)


def test_a_huber_fit_leads_with_its_own_loss():
    model = GDRegressor(loss="huber", epsilon=1.5).fit(X, y)
    summary = summarize(model, X, y)
    assert summary.own_terms.mean_loss == pytest.approx(huber(1.5, model.predict(X) - y).mean())
    assert summary.scores()[0].startswith("Huber loss")


def test_a_held_out_quantile_is_set_beside_the_constant_quantile():
    held = held_out(GDRegressor(loss="quantile", quantile=0.9).fit(X, y, w).model_, rows)
    out = parts == 4
    predicted = quantile_fit(~out).predict(X[out])
    constant = QuantileRegressor(quantile=0.9, alpha=0).fit(0 * X[~out], y[~out], w[~out]).predict(0 * X[out])
    wanted = [
        mean_pinball_loss(y[out], each, alpha=0.9, sample_weight=w[out]) for each in (predicted, constant)
    ]
    assert held.measure == "pinball loss"
    assert [held.error, held.baseline_error] == pytest.approx(wanted)
    assert held.coverage == pytest.approx(np.average(y[out] <= predicted, weights=w[out]))


def test_different_quantiles_are_each_scored_by_their_own_loss_and_none_is_best():
    result = compare(X, y, w, loss="quantile", quantile=[0.1, 0.9])
    for run, quantile in zip(result, [0.1, 0.9], strict=True):
        predicted = np.empty(400)
        for part in range(5):
            predicted[parts == part] = quantile_fit(parts != part, quantile).predict(X[parts == part])
        wanted = mean_pinball_loss(y, predicted, alpha=quantile, sample_weight=w)
        assert run.held_out_error == pytest.approx(wanted)
        assert run.coverage == pytest.approx(np.average(y <= predicted, weights=w))
    assert result.best is None
    assert "none is best" in str(result)


def test_beside_other_losses_an_outer_quantile_sets_the_criterion():
    result = compare(X, y, losses=["squared_error", "quantile"], quantile=0.9)
    assert (result.error, result.best.label) == ("pinball loss", "quantile")


def test_a_spline_of_the_date_is_scored_as_a_fit_to_the_earlier_rows_would_be():
    table = pd.DataFrame({"day": pd.date_range("2020", periods=len(y)), "y": y})
    model = GDRegressor(formula="y ~ spline(day, 6)").fit(table).model_
    found = held_out(model, as_table(table, None, None, model.settings, model.layout).rows)
    earlier, later = table[: -found.rows], table[-found.rows :]
    errors = GDRegressor(formula="y ~ spline(day, 6)").fit(earlier).predict(later) - later.y
    assert found.rmse == pytest.approx(np.sqrt(np.mean(errors**2)), rel=1e-9)


def test_under_a_logarithm_one_huge_prediction_does_not_make_a_model_worse_than_the_mean():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=500)})
    settings = Settings.checked(formula="log(y) ~ x")
    rows = as_table(table.assign(y=1.0), None, None, settings).rows
    held = np.flatnonzero(split_rows(rows, None, settings).parts(rows.block) == 4)[0]
    table["y"] = np.exp(table.x + rng.normal(0, 0.1, 500))
    table.loc[held, "x"] += 6
    model = GDRegressor(formula=settings.formula).fit(table).model_
    found = held_out(model, as_table(table, None, None, settings).rows)
    assert found.error > 2 * found.baseline_error
    assert not found.is_worse_than_constant
