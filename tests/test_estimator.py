"""`GDRegressor` as scikit-learn and its users expect it."""

import pickle
from dataclasses import asdict

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.feature_selection import SelectFromModel
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from gradfit import DataWarning, GDRegressor, InputError, optimizers, schedules
from gradfit.problem.settings import Settings
from tests.reference import awkward, tame


@pytest.mark.filterwarnings("ignore::gradfit.ConvergenceWarning")
@parametrize_with_checks(
    [GDRegressor(), GDRegressor(degree=2, alpha=1e-3), GDRegressor(alpha=0.01, l1_ratio=0.5)]
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_the_estimator_and_the_settings_have_the_same_defaults():
    assert GDRegressor().get_params() == asdict(Settings())


@pytest.mark.parametrize("targets", [(), (1,), (3,)])
@pytest.mark.parametrize(
    "given", [{}, {"loss": "huber", "epsilon": 1e6}, {"learning_rate": 0.9, "max_iter": 5000}]
)
def test_results_have_linear_regressions_shapes(targets, given):
    X, y = tame()
    Y = np.multiply.outer(y, np.arange(1, 1 + np.prod(targets)).reshape(targets))
    model, peer = GDRegressor(**given).fit(X, Y), LinearRegression().fit(X, Y)
    for ours, theirs in (
        (model.coef_, peer.coef_),
        (model.intercept_, peer.intercept_),
        (model.predict(X), peer.predict(X)),
    ):
        np.testing.assert_allclose(ours, theirs, atol=1e-3, strict=True)
    assert model.score(X, Y) == pytest.approx(peer.score(X, Y))


def test_grid_search_in_worker_processes():
    rng = np.random.default_rng(0)
    X = rng.uniform(-3, 3, (200, 1))
    y = X[:, 0] ** 3 + rng.standard_normal(200)
    pipeline = make_pipeline(StandardScaler(), GDRegressor())
    search = GridSearchCV(
        pipeline, {"gdregressor__degree": [1, 2, 3], "gdregressor__alpha": [0, 1]}, n_jobs=2
    ).fit(X, y)
    assert search.best_params_ == {"gdregressor__alpha": 0, "gdregressor__degree": 3}


def test_weights_are_routed():
    (X, y), w = tame(), np.arange(60.0)
    with sklearn.config_context(enable_metadata_routing=True):
        ours, theirs = (
            cross_validate(
                model.set_fit_request(sample_weight=True).set_score_request(sample_weight=True),
                X,
                y,
                params={"sample_weight": w},
            )["test_score"]
            for model in (GDRegressor(), LinearRegression())
        )
    np.testing.assert_allclose(ours, theirs)


def test_clones_and_pickles_keep_schedules_and_optimizers_and_no_rows():
    X, y = tame(20_000)
    model = GDRegressor(
        learning_rate=schedules.InverseTime(0.1), optimizer=optimizers.Adam(0.8), tol=None, max_iter=2
    )
    for fitted in (model.fit(X, y), GDRegressor(loss="huber").fit(X, y)):
        assert clone(fitted).get_params() == fitted.get_params()
        assert np.array_equal(pickle.loads(pickle.dumps(fitted)).predict(X), fitted.predict(X))
        assert len(pickle.dumps(fitted)) < 10_000


def test_feature_names():
    X, y = tame()
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    model = GDRegressor(degree=2).fit(frame, y)
    assert list(model.feature_names_in_) == ["a", "b", "c"]
    assert model.term_names_[2:5] == ["c", "a^2", "a b"]
    assert np.array_equal(model.predict(frame[["c", "a", "b"]]), model.predict(frame))
    with pytest.raises(ValueError, match="'b'"):
        model.predict(frame.rename(columns={"b": "other"}))
    assert not hasattr(model.fit(X, y), "feature_names_in_")


def test_powers_of_indicators_are_not_made():
    X, y = tame()
    frame = pd.DataFrame({"x": X[:, 0], "on": X[:, 1] > 0, "kind": list("abc") * 20})
    names = GDRegressor(degree=2).fit(frame, y).term_names_
    assert names[4:] == ["x^2", "x on", "x kind[b]", "x kind[c]", "on kind[b]", "on kind[c]"]


def test_a_reference_level_without_an_intercept_is_pointed_out():
    frame = pd.DataFrame({"x": np.arange(6.0), "kind": list("abc") * 2})
    with pytest.warns(DataWarning, match="'a' of 'kind' is held at 0"):
        GDRegressor(fit_intercept=False).fit(frame, np.arange(6.0))


def test_coefficients_can_be_set_by_hand():
    X, y = tame()
    model = GDRegressor().fit(X, y)
    model.coef_, model.intercept_ = [1, 0, 2], 5
    model.coef_ *= 2
    np.testing.assert_allclose(model.predict(X), 5 + X @ [2, 0, 4])
    assert not model.converged_


def test_warm_start_carries_on():
    X, y = tame()
    given = {"learning_rate": 0.1, "tol": None}
    model = GDRegressor(max_iter=4, warm_start=True, **given).fit(X, y).fit(X, y)
    np.testing.assert_allclose(model.coef_, GDRegressor(max_iter=8, **given).fit(X, y).coef_, atol=1e-14)
    np.testing.assert_allclose(
        model.set_params(learning_rate="auto").fit(X, -y).coef_, GDRegressor().fit(X, -y).coef_
    )
    with pytest.raises(InputError, match="warm_start"):
        model.fit(X[:, :2], y)


def test_a_random_start_follows_the_seed():
    X, y = tame()
    a, b, c = (
        GDRegressor(init="random", learning_rate=1e-9, max_iter=1, tol=None, random_state=s).fit(X, y).coef_
        for s in (1, 1, 2)
    )
    assert np.array_equal(a, b)
    assert abs(a - c).min() > 1e-3


def test_early_stopping_returns_the_best_epoch():
    X, y = tame(60, 40)
    seen = []
    model = GDRegressor(
        learning_rate=0.5, early_stopping=True, validation_fraction=0.3, random_state=0, callback=seen.append
    )
    losses = model.fit(X, y + np.random.default_rng(0).normal(0, 2, 60)).history_["validation_loss"]
    assert losses.argmin() == len(losses) - 1 - model.n_iter_no_change
    assert np.array_equal(model.coef_, seen[losses.argmin()].coef)


def test_a_callback_can_stop_the_fit():
    model = GDRegressor(learning_rate=0.01, callback=lambda state: state.epoch == 4).fit(*tame())
    assert (model.n_iter_, model.converged_) == (5, False)


def test_the_progress_bar_goes_to_standard_error(capsys):
    GDRegressor(learning_rate=0.1, max_iter=30, tol=None, verbose=True).fit(*tame())
    out, err = capsys.readouterr()
    assert not out
    assert "30/30" in err


def test_scikit_learns_filter_catches_the_warning():
    with pytest.warns(ConvergenceWarning):
        GDRegressor(learning_rate=1e-5).fit(*tame())


@pytest.mark.parametrize(
    "given", [{}, {"method": "sgd"}, {"learning_rate": 1e-9, "tol": None, "max_iter": 2}, {"degree": 2}]
)
@pytest.mark.parametrize("where", ["X", "y", "unweighted row"])
def test_a_failed_fit_changes_nothing(given, where):
    X, y = awkward(50, 3)
    model, w = GDRegressor(**given), np.ones(50)
    bad_x, bad_y = X.copy(), y.copy()
    (bad_y if where == "y" else bad_x[:, 1])[7], w[7] = np.nan, where != "unweighted row"
    with pytest.raises(ValueError, match=f"'{'y' if where == 'y' else 'x1'}' has NaN in row 7"):
        model.fit(bad_x, bad_y, w)
    with pytest.raises(NotFittedError):
        model.predict(X)
    before = model.fit(X, y).coef_.copy()
    with pytest.raises(ValueError, match="NaN"):
        model.fit(bad_x, bad_y, w)
    assert np.array_equal(model.coef_, before)


@pytest.mark.parametrize(
    ("X", "hint"), [("houses.csv", "gradfit.scan"), (pl.LazyFrame({"x": [1, 2]}), "collect")]
)
def test_what_is_not_yet_a_table_gets_a_hint(X, hint):
    with pytest.raises(InputError, match=hint):
        GDRegressor().fit(X, [1, 2])


def test_masked_cells_are_missing():
    X, y = tame()
    with pytest.raises(ValueError, match="NaN in row 0"):
        GDRegressor().fit(np.ma.masked_equal(X, X[0, 0]), y)


def test_a_memory_map_is_read_in_place(tmp_path):
    X, y = awkward(70_000, 16)
    np.save(tmp_path / "X.npy", X.astype(np.int64))
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    np.testing.assert_allclose(GDRegressor().fit(mapped, y).coef_, GDRegressor().fit(np.trunc(X), y).coef_)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("method", "SGD"),
        ("learning_rate", -0.1),
        ("learning_rate", "constant"),
        ("learning_rate", np.nan),
        ("batch_size", 0),
        ("max_iter", 2.5),
        ("tol", -1),
        ("optimizer", "lion"),
        ("degree", 0),
        ("degree", 10**9),
        ("loss", "l1"),
        ("quantile", 1),
        ("alpha", np.inf),
        ("l1_ratio", 2),
        ("shuffle", "no"),
        ("n_jobs", 0),
        ("device", "tpu"),
        ("callback", 3),
        ("random_state", -1),
        ("learning_rate", lambda e: -1),
    ],
)
def test_a_bad_setting_is_named(name, value):
    with pytest.raises(InputError, match=name):
        GDRegressor(**{name: value}).fit(*tame())


@pytest.mark.parametrize(
    "make",
    [
        lambda: schedules.InverseTime(0),
        lambda: schedules.Exponential(0.1, 1.5),
        lambda: schedules.Staircase(0.1, 0.5, 0),
        lambda: schedules.InversePower(0.1, per="batch"),
        lambda: schedules.Piecewise({5: 0.1}),
        lambda: optimizers.Adam(beta1=1),
    ],
)
def test_a_bad_schedule_or_optimizer_is_refused_when_it_is_made(make):
    with pytest.raises(InputError):
        make()


@pytest.mark.parametrize(("alpha", "l1_ratio", "kept"), [(0.05, 1, 3), (0.05, 0, 1), (0, 1, 1)])
def test_select_from_model_keeps_every_term_of_an_l1_fit_and_otherwise_the_large_ones(alpha, l1_ratio, kept):
    X = np.random.default_rng(0).normal(size=(200, 6))
    selector = SelectFromModel(GDRegressor(alpha=alpha, l1_ratio=l1_ratio)).fit(X, X @ [9, 1, 0.5, 0, 0, 0])
    assert selector.get_support(indices=True).tolist() == list(range(kept))


@pytest.mark.parametrize("settings", [{}, {"formula": "~ digits"}], ids=["columns", "formula"])
def test_warnings_point_at_the_line_that_called_gradfit(settings):
    frame = pd.DataFrame({"digits": list("123456")})
    with pytest.warns(DataWarning) as caught:
        GDRegressor(missing="fill", **settings).fit(frame, [1, 2, np.nan, 4, 5, 7])
    assert [each.filename for each in caught] == [__file__] * 2  # of the dropped row, and of the text
