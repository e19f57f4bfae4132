"""Under a penalty every level has a term, so a fit does not depend on what the levels are called."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge

import gradfit
from gradfit import GDRegressor


def table(n_levels, n_rows=900):
    rng = np.random.default_rng(n_levels)
    codes, x = rng.permutation(n_rows) % n_levels, rng.normal(size=n_rows)
    y = x + rng.normal(size=n_levels)[codes] + rng.normal(size=n_rows)
    return pd.DataFrame({"g": [f"g{code:03}" for code in codes], "x": x}), y


def ridge_predictions(X, y, alpha):
    design = pd.get_dummies(X, dtype=float)
    return Ridge(alpha * len(y)).fit(design, y).predict(design)


@pytest.mark.parametrize("n_levels", [2, 5, 150])
@pytest.mark.parametrize("source", ["frame", "file", "selection", "dask", "chunks"])
def test_a_ridge_is_that_of_all_the_indicators(n_levels, source, tmp_path):
    X, y = table(n_levels)
    X.assign(y=y).to_csv(tmp_path / "rows.csv", index=False)
    model = GDRegressor(alpha=0.01)
    if source == "frame":
        model.fit(X, y)
    elif source == "file":
        model.fit(gradfit.scan(tmp_path / "rows.csv"), "y")
    elif source == "selection":
        selection = gradfit.scan(tmp_path / "rows.csv").select("y")
        assert model.fit(selection, None).score(selection, None) == pytest.approx(model.score(X, y))
    elif source == "dask":
        model.fit(dd.from_pandas(X, 3), y)
    else:
        for rows in np.array_split(np.argsort(X["g"].to_numpy()), 3):
            model.partial_fit(X.iloc[rows], y[rows])
    assert len(model.coef_) == n_levels + 1
    np.testing.assert_allclose(model.predict(X), ridge_predictions(X, y, 0.01), atol=1e-6)


@pytest.mark.parametrize("n_levels", [5, 150])
def test_a_saved_model_keeps_every_level_and_averages_them_for_a_new_one(n_levels, tmp_path):
    X, y = table(n_levels)
    model = GDRegressor(alpha=0.01).fit(X, y)
    model.save(tmp_path / "model.json")
    loaded = gradfit.load(tmp_path / "model.json")
    assert loaded.term_names_[0] == "g[g000]"
    assert np.array_equal(loaded.predict(X), model.predict(X))
    with pytest.warns(gradfit.DataWarning, match="average level"):
        unseen = loaded.predict({"g": "new", "x": 0.0})
    assert unseen == pytest.approx(model.predict(X.assign(x=0.0)).mean())


def test_a_layout_finds_each_columns_coefficients_and_values():
    X, y = table(3)
    layout = GDRegressor(degree=2).fit(X, y).model_.layout
    names = np.array(["intercept", *layout.term_names])
    assert {name: names[at].tolist() for name, at in layout.coefficients_by_column.items()} == {
        "g": ["g[g001]", "g[g002]", "g[g001] x", "g[g002] x"],
        "x": ["x", "g[g001] x", "g[g002] x", "x^2"],
    }


def test_a_warm_start_carries_on_as_a_penalty_comes_and_goes():
    X, y = table(5)
    model = GDRegressor(warm_start=True)
    for alpha in (0, 0.1, 0.01, 0):
        expected = GDRegressor(alpha=alpha).fit(X, y)
        np.testing.assert_allclose(model.set_params(alpha=alpha).fit(X, y).coef_, expected.coef_, atol=1e-8)
