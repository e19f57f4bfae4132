import numpy as np
import pandas as pd
import pytest

from gradfit import GDRegressor, compare, plot
from tests.plot.test_pictures import WITH_DATA, rendered

rng = np.random.default_rng(0)
table = pd.DataFrame(
    {"x": rng.uniform(1, 5, 400), "z": rng.normal(size=400), "g": rng.choice(list("abc"), 400)}
)
table["day"], table["k"] = pd.date_range("2020", periods=400), rng.integers(1, 4, 400)
table["y"] = rng.lognormal(2 * np.sin(table.x) + 0.3 * table.z + (table.g == "b"), 0.2)


@pytest.mark.parametrize("draw", [*WITH_DATA, plot.learning_curve])
def test_each_picture_takes_any_formula(draw, ax):
    for formula in [
        "log(y) ~ spline(x, 4) + z * g",
        "sqrt(y) ~ poly(x, 3):g + month(day)",
        "I(y / x) ~ day + weekday(day) + offset(z)",
        "y ~ g * C(k)",
        "log1p(y) ~ log(x) + k + C(k):z - 1",
    ]:
        ax.clear()
        assert draw(GDRegressor(formula=formula).fit(table), table, ax=ax) is ax, formula
        assert ax.get_xlabel(), formula
    assert rendered(ax)


def test_the_curves_of_formulas_in_one_column_are_their_predictions(ax):
    models = [GDRegressor(formula=each).fit(table) for each in ("log(y) ~ spline(x, 4)", "y ~ poly(x, 2)")]
    plot.fit(models, table, ax=ax)
    np.testing.assert_allclose(ax.collections[0].get_offsets(), table[["x", "y"]])
    for line, model in zip(ax.lines, models, strict=True):
        np.testing.assert_allclose(line.get_ydata(), model.predict(pd.DataFrame({"x": line.get_xdata()})))
    assert ax.get_ylabel() == "y"


def test_rows_that_are_adjusted_for_the_other_columns_say_so(ax):
    model = GDRegressor(formula="log(y) ~ z + spline(x, 4)").fit(table)
    plot.fit(model, table, ax=ax)
    adjusted = table.y * np.exp(-model.coef_[0] * (table.z - table.z.mean()))
    np.testing.assert_allclose(ax.collections[0].get_offsets(), np.c_[table.x, adjusted], rtol=1e-5)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("x", "y, adjusted")


def test_under_a_log_predictions_are_drawn_in_the_columns_own_units(ax):
    model = GDRegressor(formula="log(y) ~ x + z").fit(table)
    predicted = model.predict(table)
    plot.predicted(model, table, ax=ax)
    plot.residuals(model, table, ax=ax)
    np.testing.assert_allclose(ax.collections[0].get_offsets(), np.c_[table.y, predicted])
    np.testing.assert_allclose(ax.collections[1].get_offsets(), np.c_[predicted, table.y / predicted])


def test_under_a_log_a_comparison_is_in_the_columns_own_units(ax):
    result = compare(table, formula="log(y) ~ x + z", alphas=[0, 1])
    line = np.linalg.lstsq(design := np.c_[np.ones(400), table.x, table.z], np.log(table.y))[0]
    assert result[0].train_error == pytest.approx(np.mean((np.exp(design @ line) - table.y) ** 2) ** 0.5)
    assert plot.fit(result, ax=ax) is ax


def test_each_formula_of_a_comparison_has_its_own_learning_curve():
    table = pd.DataFrame({"x": np.linspace(1, 5, 200), "z": np.random.default_rng(0).normal(size=200)})
    table["y"] = np.exp(table.x + table.z / 10)
    result = compare(table, formulas=["y ~ z", "log(y) ~ spline(x, 2)"])
    held_out = plot.learning_curve(result, points=3).lines[1::2]
    expected = [run.held_out_error for run in result]
    np.testing.assert_allclose([line.get_ydata()[-1] for line in held_out], expected)
