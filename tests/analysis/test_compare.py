import json
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from gradfit import GDRegressor, InputError, compare
from gradfit.analysis.validation.folds import Folds
from gradfit.inputs.lookup import as_table
from gradfit.optimizers import Adam
from gradfit.problem.settings import Settings
from gradfit.rows.sums import row_numbers
from gradfit.schedules import InverseTime
from tests import reference

rng = np.random.default_rng(0)
X = rng.normal(size=(400, 3)) * [1, 100, 0.01] + [5, -300, 1]
y = X @ [2, 0.03, 100] + rng.normal(size=400)
Z = (X - X.mean(0)) / X.std(0)


def parabola(n, seed):
    rng = np.random.default_rng(seed)
    x = rng.uniform(-3, 3, n)
    return x[:, None], 0.5 * x * x + x + rng.normal(size=n)


def test_by_default_it_shows_the_three_methods_and_the_default_fit():
    result = compare(X, y)
    batch, minibatch, sgd, default = result
    assert [run.label for run in result] == ["batch", "minibatch", "sgd", "auto (default fit)"]
    assert default.excess < 1e-13
    assert batch.excess <= 1e-10 < minibatch.excess < sgd.excess < 0.1
    assert [run.updates // run.epochs for run in result] == [1, 8, 400, 1]
    assert all(run.time > 0 for run in result)


def test_with_no_rate_the_steps_are_the_textbooks_on_standardised_columns():
    run = compare(X, y, max_iter=3, shuffle=False)["sgd"]
    A, theta = np.c_[np.ones(400), Z], np.zeros(4)
    for row in [*range(400)] * 3:
        theta -= run.settings.learning_rate * (A[row] @ theta - y[row]) * A[row]
    np.testing.assert_allclose(run.model.raw[0, 1:] * X.std(0), theta[1:], rtol=1e-9)


def test_excess_loss_agrees_with_numpy_under_weights():
    w = np.random.default_rng(1).uniform(0, 2, 400)
    for run in compare(X, y, w, max_iter=5):
        wanted = reference.excess(run.model.predict(X)[0], X, y, w)
        assert run.excess == pytest.approx(wanted, rel=1e-6, abs=1e-12)


def test_a_slow_a_good_and_a_diverging_rate_are_each_a_row():
    result = compare(Z, y, learning_rates=[1e-4, 0.5, 5])
    assert [run.status for run in result] == ["too slow", "converged", "diverged"]
    assert result.best is result[1]
    same = GDRegressor(learning_rate=0.5).fit(Z, y)
    np.testing.assert_array_equal(
        [result["0.5"].intercept, *result["0.5"].coef], [same.intercept_, *same.coef_]
    )
    assert "too small" in str(result)
    assert "is stable here" in result[2].note
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["runs"][2]["excess"] is None


def test_when_every_run_diverges_none_is_best():
    result = compare(X, y, learning_rate=[1, 10])
    assert result.best is None
    assert "Every run diverged" in str(result)


@pytest.mark.parametrize(
    ("settings", "labels"),
    [
        ({"batch_sizes": np.array([1, 32, 400])}, ["1", "32", "400"]),
        ({"optimizers": ["momentum", "adagrad", Adam(0.8)]}, ["momentum", "adagrad", "Adam(beta1=0.8)"]),
        ({"schedules": [0.1, InverseTime(0.5, 0.1)]}, ["0.1", "InverseTime(0.5, decay=0.1)"]),
        ({"learning_rate": 0.01, "batch_size": 16}, ["batch", "minibatch", "sgd"]),
        ({"learning_rate": "auto"}, ["batch", "minibatch", "sgd"]),
        ({"method": ["batch", "sgd"], "rates": [0.01]}, ["batch, 0.01", "sgd, 0.01"]),
    ],
)
def test_any_setting_can_be_varied(settings, labels):
    result = compare(Z, y, **settings)
    assert [run.label for run in result] == labels
    assert max(run.excess for run in result) < 0.1


@pytest.mark.parametrize(
    "settings",
    [
        {"alpha": 0.1, "l1_ratio": 0.5},
        {"degree": 2, "alpha": 0.01},
        {"loss": "huber"},
        {"loss": "quantile"},
        {"positive": True},
        {"fit_intercept": False},
    ],
)
def test_plain_steps_near_the_optimum_of_any_objective(settings):
    result = compare(Z * [1, 3, 0.5], y - y.mean(), **settings)
    assert result["batch"].excess < 1e-3
    assert max(run.excess for run in result) < 0.2


def test_a_ridge_on_a_narrow_column_does_not_make_plain_steps_diverge():
    assert compare(X * [1, 1, 1e-3], y, alpha=0.1)["batch"].status == "converged"


def test_sparse_rows_and_several_targets_are_compared():
    result = compare(sparse.csr_array(Z * (Z > 0.5)), np.c_[y, -2 * y])
    assert result["batch"].excess <= 1e-10


@pytest.mark.parametrize(("n", "seed"), [(40, 0), (100, 1), (100, 2), (1000, 3), (60_000, 4)])
def test_the_true_degree_is_marked_best(n, seed):
    x, target = parabola(n, seed)
    result = compare(x, target, degrees=[1, 2, 10])
    assert result.best.label == "2"
    for run in result:
        fitted = np.polynomial.Polynomial.fit(x[:, 0], target, int(run.label))
        assert run.train_error == pytest.approx(np.sqrt(np.mean((fitted(x[:, 0]) - target) ** 2)))


def test_an_exact_fit_goes_to_the_lowest_degree_that_makes_it():
    x = np.linspace(-1, 2, 50)[:, None]
    assert compare(x, x[:, 0] ** 3 + 1, degree=range(1, 8)).best.label == "3"


def test_every_row_is_held_out_exactly_once():
    x, target = parabola(103, 0)
    folds = Folds(as_table(x, target, None, Settings()), [Settings(random_state=0)])
    held = [row_numbers(held_out.block) for _, held_out in folds._pairs]
    assert sorted(np.concatenate(held)) == list(range(103))
    squares = 0.0
    for rows in held:
        line = np.polynomial.Polynomial.fit(np.delete(x, rows), np.delete(target, rows), 2)
        squares += np.sum((line(x[rows, 0]) - target[rows]) ** 2)
    assert compare(x, target, degrees=[2])[0].held_out_error == pytest.approx(np.sqrt(squares / 103))


def test_losses_that_resist_outliers_are_judged_by_absolute_error():
    result = compare(X, y + 500 * (np.arange(400) % 20 == 0), losses=["squared_error", "huber"])
    assert (result.error, result.best.label) == ("MAE", "huber")


def test_a_targets_name_stays_text():
    result = compare(X, pd.Series(y, name="<b>\x1b[31m"))
    assert "\x1b" not in str(result)
    assert "&lt;b&gt;" in result._repr_html_()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"degres": [1]}, "Did you mean 'degrees'"),
        ({"degrees": []}, "empty"),
        ({"degrees": [1, 0]}, "degree must be"),
        ({"degree": 2, "degrees": [1, 2]}, "both"),
        ({"max_iter": range(1, 10**12)}, "limit is 200"),
    ],
)
def test_bad_settings_are_explained(settings, message):
    with pytest.raises(InputError, match=message):
        compare(X, y, **settings)


def test_a_missing_value_is_named_and_not_taken_for_divergence():
    with pytest.raises(InputError, match="row 7"):
        compare(np.where(np.arange(400)[:, None] == 7, np.nan, X), y, learning_rates=[0.1])


def test_with_a_date_each_stretch_is_predicted_from_the_days_before_it():
    rng = np.random.default_rng(0)
    day = rng.permutation(500)
    target = 4 * day + 1500 * np.sin(day / 40) + rng.normal(0, 600, 500)
    frame = pd.DataFrame({"date": pd.Timestamp("2024-01-01") + pd.to_timedelta(day, "D")})
    result = compare(frame, target, degrees=[1, 8])
    squares = 0.0
    for start, stop in [(80, 160), (160, 240), (240, 320), (320, 400), (400, 500)]:
        line = np.polynomial.Polynomial.fit(day[day < start], target[day < start], 1)
        later = (start <= day) & (day < stop)
        squares += np.sum((line(day[later]) - target[later]) ** 2)
    assert result.best.label == "1"
    assert result.best.held_out_error == pytest.approx(np.sqrt(squares / 420))
    assert "the latest 420 rows by 'date', in 5 stretches" in str(result)


def sales():
    rng = np.random.default_rng(1)
    table = pd.DataFrame({"day": pd.date_range("2020", periods=300), "size": rng.uniform(1, 3, 300)})
    table["price"] = np.where(rng.random(300) < 0.2, np.nan, rng.integers(1, 5, 300))
    table["sold"] = table["size"] * np.exp(np.arange(300) / 200 + rng.normal(0, 0.2, 300))
    return table


@pytest.mark.filterwarnings("ignore::gradfit.errors.DataWarning")
def test_formulas_share_their_rows_and_folds_and_are_scored_in_the_same_units():
    formulas = ["sold ~ size", "log(sold) ~ spline(day, 3) + offset(log(size))", "sqrt(sold) ~ C(price) - 1"]
    result = compare(sales(), formulas=formulas, missing="drop")
    complete = sales().dropna()
    before_last = len(complete) - len(complete) // 5
    cuts = [*(before_last * np.arange(1, 6) // 5), len(complete)]
    for run, formula in zip(result, formulas, strict=True):
        errors = []
        for start, stop in pairwise(cuts):
            model, later = GDRegressor(formula=formula).fit(complete[:start]), complete[start:stop]
            errors += list(model.predict(later) - later.sold)
        assert run.held_out_error == pytest.approx(np.sqrt(np.mean(np.square(errors))), rel=1e-9)
        np.testing.assert_allclose(run.coef, GDRegressor(formula=formula).fit(complete).coef_, rtol=1e-9)
    assert result.best.label == formulas[1]
    assert "units of 'sold'" in result.text()


def test_formulas_of_different_targets_are_refused():
    with pytest.raises(InputError, match="predict 'sold' and 'size', whose errors cannot be compared"):
        compare(sales(), formulas=["log(sold) ~ day", "size ~ day"])


@pytest.mark.filterwarnings("ignore::gradfit.DataWarning")
@pytest.mark.parametrize("n_levels", [30, 300])
def test_a_level_that_a_fold_lacks_counts_as_the_average_one(n_levels):
    """The reference level has one row, and lies far out."""
    rng = np.random.default_rng(0)
    codes = np.r_[0, rng.integers(1, n_levels, 3 * n_levels)]
    X = pd.DataFrame({"x": rng.normal(size=len(codes)), "town": [f"t{code:03}" for code in codes]})
    y = X.x + np.sin(codes) + 20 * (codes == 0) + rng.normal(size=len(codes))
    errors = []
    for _, held_out in Folds(as_table(X, y, None, Settings()), [Settings()])._pairs:
        held = np.isin(X.index, row_numbers(held_out.block))
        errors.extend(GDRegressor().fit(X[~held], y[~held]).predict(X[held]) - y[held])
    assert compare(X, y, degrees=[1])[0].held_out_error == pytest.approx(np.sqrt(np.mean(np.square(errors))))


@pytest.mark.parametrize("loss", ["squared_error", "huber"])
@pytest.mark.parametrize("n_targets", [1, 2])
def test_under_cross_validation_every_run_has_the_objective_that_a_fit_would_choose(loss, n_targets):
    noise = np.random.default_rng(1).normal(size=(80, 30))
    wide = np.column_stack([Z[:80], noise])
    targets = np.column_stack([y[:80], 2 * y[:80] + noise[:, 0]])[:, :n_targets]
    settings = {"alpha": "cv", "l1_ratio": 1, "loss": loss, "random_state": 1}
    fitted = GDRegressor(**settings).fit(wide, targets)
    result = compare(wide, targets, **settings)
    for run in result:
        assert run.model.alpha == pytest.approx(fitted.alpha_)
        assert run.model.epsilons == pytest.approx(fitted.model_.epsilons)
    np.testing.assert_allclose(result["auto (default fit)"].coef, fitted.coef_, atol=1e-6)
