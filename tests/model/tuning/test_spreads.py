"""`standardize`: a penalty that does not depend on units or names."""

import warnings

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.linear_model import ElasticNet

import gradfit
from gradfit import GDRegressor, UnitsWarning
from tests.model.tuning.plain import some_signal, spreads, terms_of, with_categories


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("store", [np.asarray, np.asfortranarray, sparse.csr_array])
def test_the_penalty_is_on_standardised_terms_and_coef_is_in_the_users_units(store, fit_intercept):
    X, y = some_signal(300, 6)
    X[:, 5], X[:, 4] = 7 + 3 * (np.arange(300) < 4), np.arange(300) % 3 == 0
    X, w = X * [1e3, 1, 1e-3, 1, 10, 1], np.random.default_rng(0).integers(0, 4, 300).astype(float)
    given = {"alpha": 0.02, "l1_ratio": 0.5, "fit_intercept": fit_intercept}
    model = GDRegressor(standardize=True, **given).fit(store(X), y, w)
    peer = ElasticNet(tol=1e-14, max_iter=10**6, **given).fit(X / spreads(X, w), y, w)
    np.testing.assert_allclose(model.coef_ * spreads(X, w), peer.coef_, atol=1e-8)


@pytest.mark.parametrize("steps", [{"loss": "quantile"}, {"loss": "huber"}, {"learning_rate": 0.02}], ids=str)
def test_it_holds_for_other_losses_and_for_steps(steps):
    X, y = some_signal(200, 3)
    given = {"alpha": 0.1, "l1_ratio": 0.5, "max_iter": 50_000, **steps}
    model, scaled = (
        GDRegressor(standardize=True, **given).fit(X, y),
        GDRegressor(**given).fit(X / X.std(0), y),
    )
    np.testing.assert_allclose(model.coef_ * X.std(0), scaled.coef_, atol=1e-4)


def test_a_rare_level_is_shrunk_harder_than_a_common_one():
    rng = np.random.default_rng(0)
    X = np.c_[np.arange(2000) == 0, np.arange(2000) % 2].astype(float)
    y = X @ [1.0, 1.0] + 1e-3 * rng.standard_normal(2000)
    rare, common = GDRegressor(alpha=0.1, standardize=True).fit(X, y).coef_
    assert common == pytest.approx(1 / 1.1, abs=1e-3)
    assert rare < 0.25


@pytest.mark.parametrize("given", [{}, {"l1_ratio": 1}, {"l1_ratio": 0.5}, {"loss": "huber"}], ids=str)
@pytest.mark.parametrize("seed", range(3))
def test_predictions_depend_on_neither_units_nor_names(seed, given):
    X, y = with_categories(seed=seed)
    new = X.assign(town=np.roll(X.town, 1), kind=np.roll(X.kind, 2))

    def restated(frame):
        backward = {
            name: frame[name].map(lambda level: f"level{99 - int(level[-2:])}")
            for name in ("side", "kind", "town")
        }
        return frame.assign(
            area=frame.area * 1e4, age=2020 - frame.age / 12, flag=5 - 300 * frame.flag, **backward
        )

    first, second = (GDRegressor(alpha="cv", **given).fit(each, y) for each in (X, restated(X)))
    assert second.alpha_ == pytest.approx(first.alpha_, rel=1e-7)
    np.testing.assert_allclose(second.predict(restated(new)), first.predict(new), atol=1e-6)


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_nor_on_the_targets_units(l1_ratio):
    X, y = some_signal(80, 20)
    first, second = (GDRegressor(alpha="cv", l1_ratio=l1_ratio).fit(X, each) for each in (y, 1e6 * y))
    np.testing.assert_allclose(second.predict(X), 1e6 * first.predict(X), rtol=1e-8)


@pytest.mark.parametrize("loss", [{}, {"loss": "huber"}, {"missing": "fill"}], ids=str)
@pytest.mark.parametrize("d", [5, 150])
def test_nothing_is_learned_from_rows_that_are_held_out(d, loss):
    """Rows that are in no fold's training rows, however wild, leave the other held-out rows' loss alone."""
    X, y = some_signal(60, d)
    X[:, 3] = np.arange(60) == 7
    X[::6, 0] = np.nan if "missing" in loss else 0
    wild_X, wild_y = X.copy(), y.copy()
    wild_X[50:], wild_y[50:] = 1000 * np.random.default_rng(0).standard_normal((10, d)), 100
    given = {"alpha": [1, 0.1], "cv": [(np.arange(40), np.arange(40, 50))], **loss}
    first, second = (
        GDRegressor(**given).fit(*each).cv_results_["loss"] for each in [(X, y), (wild_X, wild_y)]
    )
    np.testing.assert_allclose(second, first, rtol=1e-6)


def test_levels_are_standardised_as_their_indicators_are():
    X, y = with_categories()
    model = GDRegressor(alpha=0.05, standardize=True).fit(X, y)
    np.testing.assert_allclose(model.model_.spreads, spreads(terms_of(model, X)), rtol=1e-9)


def test_a_penalty_on_widely_different_columns_says_so_once():
    X, y = with_categories()
    with pytest.warns(UnitsWarning, match="such as 'flag'.*such as 'area'.*standardize=True") as heard:
        GDRegressor(alpha=0.1).fit(X[["area", "age", "flag"]], np.c_[y, -y])
    assert len(heard) == 1


@pytest.mark.parametrize(
    "given",
    [{"alpha": 0}, {"standardize": False}, {"standardize": True}, {"alpha": "cv"}, {"scale": 0.03}],
    ids=str,
)
def test_it_says_nothing_once_the_user_has_chosen_or_if_only_levels_are_rare(given):
    X, y = with_categories()
    given = dict(given)
    X[["area", "age"]] *= given.pop("scale", 1)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert GDRegressor(**{"alpha": 0.1} | given).fit(X.assign(constant=3.0), y).converged_


WORDS = [("N", "Y"), ("yes", "no"), ("No", "YES"), ("F", "T")]
MODELS = [
    {"l1_ratio": 0.5},
    {"l1_ratio": 0.5, "formula": "y ~ side * area + side:kind + age"},
    {"formula": "y ~ side * kind + side:area - 1"},
    {"l1_ratio": 0.3, "degree": 2},
    {"l1_ratio": 0.5, "positive": True, "fit_intercept": False},
    {"l1_ratio": 0.5, "loss": "huber"},
    {"loss": "poisson", "formula": "y ~ side * log(area) + kind"},
    {"alpha": 0.05, "l1_ratio": 1, "standardize": True},
]


def fitted_from(source, frame, folder, **given):
    """A model of the column y, and its predictions for the same rows."""
    model, X = GDRegressor(**given), frame.drop(columns="y")
    if source == "file":
        frame.to_csv(folder / "rows.csv", index=False)
        rows = gradfit.scan(folder / "rows.csv")
        return model.fit(rows, None if "formula" in given else "y").predict(rows)
    if source == "dask":
        parts = dd.from_pandas(frame, 2)
        return (
            model.fit(parts).predict(X)
            if "formula" in given
            else model.fit(parts[list(X)], parts.y).predict(X)
        )
    model.fit(*([frame] if "formula" in given else [X, frame.y])).save(folder / "model.json")
    return gradfit.load(folder / "model.json").predict(X)


@pytest.mark.filterwarnings("ignore::gradfit.DataWarning")
@pytest.mark.parametrize("source", ["frame", "file", "dask"])
@pytest.mark.parametrize("case", range(len(MODELS)))
def test_no_names_units_or_source_change_a_prediction(case, source, tmp_path):
    rng = np.random.default_rng([case, len(source), source == "dask"])
    X, y = with_categories(150, seed=case)
    frame = X[["area", "age", "side", "kind"]].assign(y=np.exp(y / 4))
    given = {"alpha": [0.3, 0.03, 0.003], **MODELS[case]}
    if case % 2:
        frame, given["missing"] = frame.assign(side=frame.side.mask(rng.random(150) < 0.1)), "fill"
    words = dict(zip(["side00", "side01"], WORDS[rng.integers(len(WORDS))], strict=True))
    kinds = dict(zip(sorted(set(X.kind)), rng.permutation(list("wxyz")), strict=True))
    restated = frame.assign(side=frame.side.map(words), kind=frame.kind.map(kinds), age=frame.age * 365)
    if "log" not in given.get("formula", ""):
        restated["area"] *= 10 ** rng.uniform(-4, 4)
    expected = fitted_from("frame", frame, tmp_path, **given)
    np.testing.assert_allclose(fitted_from(source, restated, tmp_path, **given), expected, atol=1e-6)


def test_a_column_of_yes_and_no_has_a_term_for_each_and_still_knows_their_other_words():
    X, y = with_categories()
    X = X[["area"]].assign(side=X.side.map({"side00": "N", "side01": "Y"}))
    model = GDRegressor(alpha="cv").fit(X, y)
    assert model.term_names_ == ["area", "side[N]", "side[Y]"]
    for other in (X.side == "Y", (X.side == "Y").astype(int), X.side.map({"N": "no", "Y": "Yes"})):
        np.testing.assert_array_equal(model.predict(X.assign(side=other)), model.predict(X))


def test_words_that_a_formula_does_arithmetic_on_stay_one_number():
    X, y = with_categories()
    frame = X.assign(side=X.side.map({"side00": "N", "side01": "Y"}), y=y)
    model = GDRegressor(alpha="cv", formula="y ~ side + I(side * area) + I(side == 'Y'):age").fit(frame)
    assert model.term_names_[0] == "side"


def test_a_column_of_the_type_bool_is_penalised_as_its_zeros_and_ones_are(tmp_path):
    X, y = with_categories()
    dummies = pd.get_dummies(X)
    first, second = (GDRegressor(alpha="cv").fit(each, y) for each in (dummies, dummies.astype(float)))
    np.testing.assert_allclose(first.coef_, second.coef_, atol=1e-9)
    from_file = fitted_from("file", dummies.assign(y=y), tmp_path, alpha="cv")
    np.testing.assert_allclose(from_file, first.predict(dummies), atol=1e-9)
