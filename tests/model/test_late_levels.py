"""`partial_fit` on categories whose levels do not all come in the first chunk."""

import pickle
from itertools import pairwise

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LinearRegression

import gradfit
from gradfit import GDRegressor, InputError
from tests.reference import least_squares, textbook

pytestmark = pytest.mark.filterwarnings("error::gradfit.DataWarning")


def sales(seed=0, n=600, n_shops=6):
    """Shops open one after another, and not in the order of their names."""
    rng = np.random.default_rng(seed)
    shop = rng.permutation(n_shops)[(rng.random(n) * np.linspace(0.01, n_shops, n)).astype(int)]
    day = (rng.random(n) * np.linspace(1, 3, n)).astype(int)
    X = pd.DataFrame(
        {"shop": [f"s{j}" for j in shop], "x": rng.normal(5, 2, n), "day": np.array([*"cab"])[day]}
    )
    return X, 2 * X.x.to_numpy() + rng.normal(0, 5, n_shops)[shop] + day + rng.normal(size=n)


def dummies(X):
    return pd.get_dummies(X).to_numpy(float)


def streamed(model, X, y, cuts, convert=lambda chunk: chunk):
    for start, stop in pairwise([0, *cuts, len(X)]):
        model.partial_fit(convert(X[start:stop]), y[start:stop])
    return model


@pytest.mark.parametrize("seed", range(12))
def test_any_cutting_of_a_stream_gives_least_squares_on_all_of_it(seed):
    rng = np.random.default_rng(seed)
    X, y = sales(seed, n=1500, n_shops=[3, 20, 160][seed % 3])
    w, model = rng.uniform(0.5, 2, len(y)), GDRegressor()
    cuts = np.unique([1, *rng.integers(2, len(y), 8)])
    for start, stop in pairwise([0, *cuts, len(y)]):
        model.partial_fit(X[start:stop], y[start:stop], w[start:stop])
        if rng.random() < 0.5:  # solving changes how the rows are kept
            model.predict(X[:1])
    np.testing.assert_allclose(model.predict(X), least_squares(dummies(X), y, w), atol=1e-7)
    assert model.converged_


@pytest.mark.parametrize("first_rows", [300, 30_000])
@pytest.mark.parametrize("begin", ["fit", "partial_fit"])
def test_thousands_of_late_levels_are_eliminated_and_stay_exact(first_rows, begin):
    X, y = sales(n=50_000, n_shops=4000)
    model = getattr(GDRegressor(), begin)(X[:first_rows], y[:first_rows])
    streamed(model, X[first_rows:], y[first_rows:], [5000, 5001, 12_000])
    residuals = pd.Series(model.predict(X) - y)
    gradient = [*residuals.groupby(X.shop).mean(), *residuals.groupby(X.day).mean(), residuals @ X.x / len(y)]
    assert np.abs(gradient).max() < 1e-7
    assert model.converged_
    assert model.model_.statistics.hessian.form.border.size < 200 * len(model.coef_)


@pytest.mark.parametrize(
    "convert",
    [
        lambda X: X.astype({"shop": "category"}),
        lambda X: X.astype({"shop": pd.CategoricalDtype([f"s{j}" for j in range(9)])}),
        pl.from_pandas,
        lambda X: pytest.importorskip("dask.dataframe").from_pandas(X, 2),
    ],
)
def test_other_kinds_of_frame(convert):
    X, y = sales()
    model = streamed(GDRegressor(), X, y, [1, 2, 200], convert)
    np.testing.assert_allclose(model.predict(X), least_squares(dummies(X), y), atol=1e-8)


def test_files_dicts_and_numeric_codes(tmp_path):
    X, y = sales()
    expected, from_files = least_squares(dummies(X), y), GDRegressor()
    for start, stop in pairwise([0, 50, 300, 600]):
        X.assign(y=y)[start:stop].to_csv(tmp_path / f"{start}.csv", index=False)
        from_files.partial_fit(gradfit.scan(tmp_path / f"{start}.csv"), "y")
    np.testing.assert_allclose(from_files.predict(X), expected, atol=1e-8)
    from_dicts = GDRegressor().partial_fit(X[:1], y[:1]).partial_fit(X[1:].to_dict("records"), y[1:])
    np.testing.assert_allclose(from_dicts.predict(X), expected, atol=1e-8)
    codes = np.c_[X.shop.factorize()[0], X.x, X.day.factorize()[0]].astype(np.float32)
    from_codes = streamed(GDRegressor(categorical=[0, 2]), codes, y, [1, 300])
    np.testing.assert_allclose(from_codes.predict(codes), expected, atol=1e-5)


@pytest.mark.parametrize("degree", [2, 3])
def test_a_polynomial_gains_the_products_of_a_late_level(degree):
    X, y = sales(n=3000, n_shops=4)
    model = streamed(GDRegressor(degree=degree), X, y, [400, 1000, 2000])
    np.testing.assert_allclose(model.predict(X), GDRegressor(degree=degree).fit(X, y).predict(X), atol=1e-6)


@pytest.mark.parametrize("settings", [{"alpha": 0.05}, {"alpha": 0.05, "l1_ratio": 1}])
def test_a_penalised_stream_is_the_fit_with_its_reference_levels(settings):
    X, y = sales()
    model = streamed(GDRegressor(**settings), X, y, [1, 100, 400])
    ordered = X.astype({name: pd.CategoricalDtype(X[name].unique()) for name in ("shop", "day")})
    np.testing.assert_allclose(
        model.predict(X), GDRegressor(**settings).fit(ordered, y).predict(X), atol=1e-5
    )


@pytest.mark.parametrize("settings", [{"loss": "huber"}, {"loss": "quantile"}, {"method": "minibatch"}])
def test_other_losses_and_methods_come_near_the_fit(settings):
    X, y = sales(n=20_000, n_shops=4)
    model = streamed(GDRegressor(random_state=0, **settings), X, y, [1, *range(500, 20_000, 500)])
    best = GDRegressor(loss=model.loss).fit(X, y)
    assert np.mean((model.predict(X) - y) ** 2) < 1.1 * np.mean((best.predict(X) - y) ** 2)


def test_explicit_steps_are_the_textbooks_on_all_the_indicators():
    X, y = sales()
    model = streamed(GDRegressor(learning_rate=0.003, shuffle=False), X, y, [1, 2, 100, 400])
    columns = pd.get_dummies(X, prefix_sep="[").astype(float)[
        [name.rstrip("]") for name in model.term_names_]
    ]
    expected = textbook(columns.to_numpy(), y, lambda epoch: 0.003, 1, 1)[-1]
    np.testing.assert_allclose([model.intercept_, *model.coef_], expected, atol=1e-12)


def test_an_optimizers_moments_and_average_move_with_their_parameters():
    X, y = sales()
    settings = {"learning_rate": 0.01, "optimizer": "adam", "average": True, "shuffle": False}
    model = streamed(GDRegressor(**settings), X, y, [100, 400])
    columns = pd.get_dummies(X, prefix_sep="[").astype(float)[
        [name.rstrip("]") for name in model.term_names_]
    ]
    np.testing.assert_allclose(model.coef_, streamed(GDRegressor(**settings), columns, y, [100, 400]).coef_)


def test_a_stream_of_one_category_can_start_from_one_row_and_be_saved_at_any_point(tmp_path):
    X, y = pd.DataFrame({"shop": [*"bbabcac"]}), np.array([1, 3, 10, 2, 50, 12, 52.0])
    model = GDRegressor()
    for row in range(len(y)):
        model.partial_fit(X[row : row + 1], y[row : row + 1]).save(tmp_path / "m.json")
        model = pickle.loads(pickle.dumps(model)) if row % 2 else gradfit.load(tmp_path / "m.json")
        means = pd.Series(y[: row + 1]).groupby(X.shop).transform("mean")
        np.testing.assert_allclose(model.predict(X[: row + 1]), means)
    assert model.term_names_ == ["shop[a]", "shop[c]"]


def test_late_levels_beside_filled_gaps():
    X, y = sales()
    X.loc[::7, "x"], X.loc[::5, "shop"] = np.nan, None
    model = streamed(GDRegressor(missing="fill"), X, y, [100, 300])
    filled = np.c_[dummies(X.fillna({"x": 0, "shop": "none"})), X.x.isna()]
    np.testing.assert_allclose(model.predict(X), LinearRegression().fit(filled, y).predict(filled), atol=1e-8)


def test_a_chunk_that_raises_teaches_no_level():
    X, y = sales()
    model = GDRegressor().partial_fit(X[:100], y[:100])
    names = model.term_names_
    with pytest.raises(InputError, match="NaN"):
        model.partial_fit(X[100:], y[100:] * np.nan)
    assert model.term_names_ == names
    np.testing.assert_allclose(model.partial_fit(X[100:], y[100:]).predict(X), least_squares(dummies(X), y))


@pytest.mark.parametrize("settings", [{}, {"learning_rate": 0.003, "shuffle": False}])
def test_chunks_with_no_usable_row_change_nothing_even_at_the_start(settings):
    X, y = sales()
    model = GDRegressor(missing="drop", **settings).partial_fit(X[-9:], y[-9:], np.zeros(9))
    model.partial_fit(X[:1].assign(x=np.nan), y[:1])
    with pytest.raises(NotFittedError):
        model.predict(X)
    model.partial_fit(X, y).partial_fit(X[:1].assign(shop="new"), y[:1], 0.0)
    assert np.array_equal(model.coef_, GDRegressor(**settings).partial_fit(X, y).coef_)
