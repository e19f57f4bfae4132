"""Fits under a link reach the optimum, or say that there is none."""

import pickle
import warnings

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.linear_model import LogisticRegression, PoissonRegressor, TweedieRegressor
from sklearn.model_selection import KFold

import gradfit
from gradfit import ConvergenceWarning, DivergenceError, GDClassifier, GDRegressor, InputError
from gradfit.optimizers import Adam
from tests.real_tables import real_tables
from tests.reference import (
    LINKED,
    awkward,
    is_separated,
    link_excess,
    link_loss,
    link_objective,
    outcome,
    tame,
    textbook,
)
from tests.rows.suite import estimator, linked, parameters, weights_for


def eta_of(model, X, offset=0.0):
    return model.intercept_ + np.longdouble(X) @ model.coef_ + offset


def with_offset(make, n, d, loss):
    rng = np.random.default_rng(3)
    X, signal = make(n, d)
    offset = rng.normal(0, 0.7, n)
    return X, outcome(0.5 * (signal - signal.mean()) / signal.std() + offset, loss, rng), offset


STORES = {
    "array": lambda X: X,
    "frame": pd.DataFrame,
    "sparse": sparse.csr_array,
    "dask": lambda X: da.from_array(X, (40, -1)),
}


@pytest.mark.parametrize("store", STORES)
@pytest.mark.parametrize("loss", LINKED)
def test_an_offset_is_added_to_eta(loss, store):
    X, y, offset = with_offset(awkward, 150, 3, loss)
    model = estimator(loss).fit(STORES[store](X), y, weights_for(y), offset=offset)
    assert abs(link_excess(eta_of(model, X, offset), X, y, weights_for(y), offset, loss=loss)) <= 1e-10


def test_a_files_offset_is_added_to_eta(tmp_path):
    X, y, offset = with_offset(tame, 150, 1, "poisson")
    pd.DataFrame({"x": X[:, 0], "n": y, "t": np.exp(offset)}).to_csv(tmp_path / "a.csv", index=False)
    scan = gradfit.scan(tmp_path / "a.csv")
    model = GDRegressor(loss="poisson", formula="n ~ x + offset(log(t))").fit(scan)
    assert abs(link_excess(eta_of(model, X, offset), X, y, None, offset, loss="poisson")) <= 1e-10
    np.testing.assert_allclose(model.predict(scan), np.exp(eta_of(model, X, offset)).astype(float))


@pytest.mark.parametrize("store", ["array", "sparse"])
@pytest.mark.parametrize("d", [2, 5])
@pytest.mark.parametrize(("method", "batch"), [("batch", 45), ("minibatch", 8), ("sgd", 1)])
def test_the_textbooks_steps_take_an_offset(method, batch, d, store):
    X, y, offset = with_offset(tame, 45, d, "poisson")
    size = {"batch_size": batch} if method == "minibatch" else {}
    steps = {"method": method, "learning_rate": 0.03, "shuffle": False, "max_iter": 3, "tol": None, **size}
    model = GDRegressor(loss="poisson", **steps).fit(STORES[store](X), y, offset=offset)
    expected = textbook(X, y, 0.03, 3, batch, offset=offset, loss="poisson")[-1]
    np.testing.assert_allclose(parameters(model), expected, rtol=0, atol=1e-10)
    final = link_objective(eta_of(model, X, offset), y, loss="poisson")
    assert model.history_["loss"][-1] == pytest.approx(float(final), rel=1e-10)


def test_adam_takes_its_textbook_steps_on_the_logistic_loss():
    X, y = linked(tame, 40, 3, "logistic")
    m, v, t = 0.0, 0.0, 0

    def adam(gradient):
        nonlocal m, v, t
        m, v, t = 0.9 * m + 0.1 * gradient, 0.999 * v + 0.001 * gradient**2, t + 1
        return m / (1 - 0.9**t) / (np.sqrt(v / (1 - 0.999**t)) + 1e-8)

    steps = {"learning_rate": 0.05, "batch_size": 8, "shuffle": False, "max_iter": 4, "tol": None}
    model = GDClassifier(optimizer=Adam(), **steps).fit(X, y)
    np.testing.assert_allclose(
        parameters(model), textbook(X, y, 0.05, 4, 8, rule=adam, loss="logistic")[-1], atol=1e-10
    )


@pytest.mark.parametrize("optimizer", ["plain", "momentum", "nesterov", "adagrad", "rmsprop", "adam"])
@pytest.mark.parametrize("method", ["minibatch", "sgd"])
@pytest.mark.parametrize("loss", ["logistic", "poisson"])
def test_untuned_steps_come_close(loss, method, optimizer):
    X, y, offset = with_offset(awkward, 300, 3, loss)
    y *= 1e4 if loss == "poisson" else 1
    model = estimator(loss, method=method, optimizer=optimizer, random_state=0).fit(X, y, offset=offset)
    assert link_excess(eta_of(model, X, offset), X, y, None, offset, loss=loss) <= 1e-3


def test_untuned_steps_on_very_sparse_rows_come_close():
    rng = np.random.default_rng(0)
    X = sparse.random_array((3000, 1500), density=0.004, format="csr", rng=rng)
    y = outcome(8 + X @ rng.normal(0, 0.3, 1500), "poisson", rng)
    given = {"loss": "poisson", "alpha": 1.0, "standardize": False}
    stepped, best = GDRegressor(method="sgd", tol=1e-3, random_state=0, **given), GDRegressor(**given)
    assert stepped.fit(X, y).history_["loss"][-1] <= 1.001 * best.fit(X, y).history_["loss"][-1]


def test_poisson_steps_that_diverge_name_a_rate_that_works():
    X, y = linked(tame, 80, 2, "poisson")
    with pytest.raises(DivergenceError) as raised:
        GDRegressor(loss="poisson", learning_rate=1.0).fit(X, 1000 * y)
    model = GDRegressor(loss="poisson", learning_rate=raised.value.stable_rate, max_iter=20, tol=None)
    assert (np.diff(model.fit(X, 1000 * y).history_["loss"]) < 0).all()


@pytest.mark.parametrize(("loss", "intercept"), [("poisson", 8.0), ("tweedie", 12.0), ("gamma", -8.0)])
def test_the_stable_rate_under_a_log_link_allows_for_a_start_on_steep_ground(loss, intercept):
    X, y = linked(tame, 80, 2, loss)
    given = {"loss": loss, "alpha": 1.0, "max_iter": 20, "tol": None}
    with pytest.raises(DivergenceError) as raised:
        GDRegressor(learning_rate=100.0, **given).fit(X, y, intercept_init=intercept)
    model = GDRegressor(learning_rate=raised.value.stable_rate, **given).fit(X, y, intercept_init=intercept)
    at_the_start = GDRegressor(learning_rate=1e-15, **given).fit(X, y, intercept_init=intercept)
    assert (np.diff([at_the_start.history_["loss"][0], *model.history_["loss"]]) < 0).all()


@pytest.mark.parametrize("loss", LINKED)
def test_the_advice_for_a_rate_that_is_too_small_works(loss):
    X, y = linked(tame, 80, 2, loss)
    with pytest.warns(ConvergenceWarning, match="Use learning_rate=") as caught:
        estimator(loss, learning_rate=1e-4, max_iter=50).fit(X, y)
    rate, epochs = str(caught[0].message).split("learning_rate=")[1].split(", ")[:2]
    model = estimator(loss, learning_rate=float(rate), max_iter=int(epochs.removeprefix("max_iter=")))
    assert model.fit(X, y).converged_


def test_penalties_mean_what_they_do_in_scikit_learn():
    X, y = linked(tame, 200, 5, "logistic")
    ours = GDClassifier(alpha=0.01).fit(X, y)
    theirs = LogisticRegression(C=1 / (0.01 * 200), solver="newton-cholesky", tol=1e-12).fit(X, y)
    np.testing.assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-8)
    X, y = linked(tame, 200, 5, "tweedie")
    ours = GDRegressor(loss="tweedie", power=1.3, alpha=0.1).fit(X, y)
    theirs = TweedieRegressor(power=1.3, alpha=0.1, solver="newton-cholesky", tol=1e-12).fit(X, y)
    np.testing.assert_allclose(ours.predict(X), theirs.predict(X), rtol=1e-8)
    assert ours.score(X, y) == pytest.approx(1 - np.mean((y - ours.predict(X)) ** 2) / y.var())


def test_cross_validation_scores_each_fold_by_its_deviance():
    X, y = linked(tame, 90, 4, "poisson")
    alphas, folds = [1.0, 0.01], KFold(3)
    model = GDRegressor(loss="poisson", alpha=alphas, cv=folds, standardize=False).fit(X, y)
    for alpha, loss in zip(alphas, model.cv_results_["loss"], strict=True):
        peer = PoissonRegressor(alpha=alpha, solver="newton-cholesky", tol=1e-12)
        held = [(np.log(peer.fit(X[a], y[a]).predict(X[b])), y[b]) for a, b in folds.split(X)]
        assert loss == pytest.approx(
            np.mean([link_loss(*each, "poisson")[0].mean() for each in held]), rel=1e-5
        )


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_a_cross_validated_penalty_gives_separated_classes_an_optimum(l1_ratio):
    X, _ = tame(80, 3)
    y = X[:, 0] > 0
    model = GDClassifier(alpha="cv", l1_ratio=l1_ratio).fit(X, y)
    assert model.converged_
    assert model.score(X, y) > 0.95


@pytest.mark.parametrize(
    ("loss", "level"), [("logistic", 0), ("logistic", -7.5), ("poisson", -7), ("poisson", 15), ("gamma", 20)]
)
def test_a_large_table_is_fitted_from_a_sample_that_misses_its_rare_rows(loss, level):
    rng, n = np.random.default_rng(0), 60_000
    X = np.c_[rng.normal(size=(n, 19)), np.isin(np.arange(n), [5, 77, 30_001])]
    y = outcome(level + X[:, :19] @ rng.normal(0, 0.25, 19), loss, rng)
    y[[5, 77]] = 1, 0 if loss != "gamma" else 2
    for columns in (X[:, :19], X):
        model = estimator(loss).fit(columns, y)
        A = np.c_[np.ones(n), columns]
        value, slope, curvature = link_loss(eta_of(model, columns), y, loss)
        gradient, hessian = (slope @ A).astype(float), (A.T * curvature.astype(float)) @ A
        assert model.converged_
        assert gradient @ np.linalg.solve(hessian, gradient) / 2 <= 1e-10 * value.sum()


def test_a_far_row_on_its_own_side_is_not_taken_for_separation():
    X, y = linked(tame, 100, 1, "logistic")
    slope = GDClassifier().fit(X, y).coef_[0]
    model = GDClassifier().fit(np.r_[X, [[1e9 * np.sign(slope)]]], np.r_[y, 1])
    assert model.converged_
    assert model.coef_[0] == pytest.approx(slope, rel=1e-5)


@pytest.mark.parametrize(
    "steps", [{}, {"method": "sgd"}, {"method": "minibatch"}, {"learning_rate": 0.5}], ids=str
)
def test_separated_classes_are_never_convergence(steps):
    X, _ = tame(100, 2)
    y = X @ [1, -2] > 0.1
    with pytest.warns(ConvergenceWarning, match="class of 100 rows .* from 'x1', 'x0'.*alpha='cv'"):
        model = GDClassifier(random_state=0, **steps).fit(X, y)
    assert not model.converged_
    assert model.score(X, y) > 0.97
    assert "learning_rate" in steps or model.n_iter_ < (100 if steps else 25)


@pytest.mark.parametrize("n_levels", [5, 3000])
@pytest.mark.parametrize("loss", ["logistic", "poisson", "tweedie"])
def test_a_level_with_no_events_is_named_and_the_rest_is_fitted(loss, n_levels):
    rng = np.random.default_rng(0)
    codes = np.arange(30 * n_levels) % n_levels
    frame = pd.DataFrame({"x": rng.normal(size=len(codes)), "g": pd.Categorical(codes)})
    y = outcome(0.3 * frame.x.to_numpy(), loss, rng) * (codes != 3)
    with pytest.warns(ConvergenceWarning, match=r"30 rows can be told without error from 'g\[3\]'\."):
        model = estimator(loss).fit(frame, y)
    rest = frame[codes != 3].assign(g=lambda each: each.g.cat.remove_unused_categories())
    assert model.coef_[0] == pytest.approx(estimator(loss).fit(rest, y[codes != 3]).coef_[0], rel=1e-4)
    assert model.n_iter_ < 25


@pytest.mark.parametrize("method", ["auto", "sgd"])
def test_a_column_that_gives_the_class_away_is_blamed_alone(method):
    X = np.random.default_rng(0).normal(size=(400, 6))
    with pytest.warns(ConvergenceWarning, match=r"class of 400 rows can be told without error from 'x2'\."):
        GDClassifier(method=method, random_state=0).fit(X, X[:, 2] < 0.3)


@pytest.mark.filterwarnings("ignore::gradfit.DataWarning")
@pytest.mark.parametrize("formula", [None, "~ g", "~ C(g)"])
@pytest.mark.parametrize("empty", [0, 2])
def test_a_new_level_counts_as_the_average_of_those_that_have_events(formula, empty):
    codes = np.arange(30) % 3
    labels = np.arange(4) if formula == "~ C(g)" else np.array(list("pqrz"))
    y = np.insert([4.0, 9.0], empty, 0)[codes] + (codes != empty) * (-1) ** np.arange(30)
    with pytest.warns(ConvergenceWarning, match=rf"from 'g\[{labels[empty]}\]'\."):
        model = GDRegressor(loss="poisson", formula=formula).fit(pd.DataFrame({"g": labels[codes]}), y)
    assert model.predict(pd.DataFrame({"g": labels[3:]}))[0] == pytest.approx(6)


def test_a_separated_fit_still_knows_its_own_selection(tmp_path):
    pd.DataFrame({"g": list("pqr") * 4, "n": [0, 1, 2, 0, 3, 1] * 2}).to_csv(tmp_path / "a.csv", index=False)
    selection = gradfit.scan(tmp_path / "a.csv").select("n")
    with pytest.warns(ConvergenceWarning):
        model = GDRegressor(loss="poisson").fit(selection)
    assert gradfit.summarize(model, selection).separated_rows == 4


def with_a_rare_level(n_levels, place, outcomes):
    """A rare class, and a level of three rows. The first step moves those by thousands in η."""
    rng, n = np.random.default_rng(0), 60_000
    codes, y = np.arange(n) % (n_levels - 1) + (place == 0), np.zeros(n)
    y[10 : 9 + n_levels] = 1
    codes[:3], y[:3] = place, outcomes
    return pd.DataFrame({"x": rng.normal(size=n), "g": pd.Categorical(codes)}), y


@pytest.mark.parametrize(("n_levels", "place"), [(2, 0), (4, 0), (4, 3), (400, 0), (400, 399)])
def test_a_level_that_one_step_takes_out_of_sight_is_named_even_if_it_is_the_reference(n_levels, place):
    with pytest.warns(ConvergenceWarning, match=rf"3 rows can be told without error from 'g\[{place}\]'\."):
        model = GDClassifier().fit(*with_a_rare_level(n_levels, place, [1, 1, 1]))
    assert not model.converged_


def test_a_level_that_is_too_far_out_to_slow_the_steps_is_found_at_once():
    X, y = with_a_rare_level(400, 399, [1, 1, 1])
    with pytest.warns(ConvergenceWarning, match="separation"):
        model = GDClassifier().fit(X, y, coef_init=np.r_[np.zeros(399), 120], intercept_init=-5)
    assert model.n_iter_ <= 6


@pytest.mark.parametrize(("n_levels", "place"), [(4, 0), (4, 3), (400, 0), (400, 399)])
def test_a_rare_level_of_a_rare_class_gets_its_own_share(n_levels, place):
    X, y = with_a_rare_level(n_levels, place, [1, 1, 0])
    model = GDClassifier().fit(X, y)
    assert model.converged_
    assert model.predict_proba(X[:3])[:, 1].sum() == pytest.approx(2, abs=1e-3)


def test_counts_that_are_all_zero_have_no_optimum_even_under_a_penalty():
    with pytest.warns(ConvergenceWarning, match="every target is 0"):
        GDRegressor(loss="poisson", alpha=1.0).fit(tame()[0], np.zeros(60))


@pytest.mark.parametrize("loss", ["logistic", "poisson"])
def test_real_tables_reach_the_optimum_or_are_separated(loss):
    for name, X, target in real_tables(("MASS",)):
        y = 1.0 * (target > np.median(target)) if loss == "logistic" else np.round(abs(target))
        if X.size > 3000 or not np.ptp(y):
            continue
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            model = estimator(loss).fit(X, y)
        if is_separated(X, y, loss):
            assert "separation" in str(caught[0].message), name
        else:
            assert model.converged_, name
            assert link_excess(eta_of(model, X), X, y, loss=loss) <= 1e-10, name


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"loss": "gamma"}, "above 0, and 'y' is 0 in row 2 .*tweedie"),
        ({"loss": "tweedie", "power": 2.5}, "power must be a number from 1"),
        ({"loss": "logistic"}, "use gradfit.GDClassifier"),
        ({"loss": "poisson", "formula": "log1p(y) ~ x0"}, "link of its own"),
    ],
)
def test_what_a_loss_cannot_take_is_refused(settings, message):
    with pytest.raises(InputError, match=message):
        GDRegressor(**settings).fit(np.arange(4.0)[:, None], [1, 2, 0, 3])


def test_an_exposure_given_in_place_of_its_logarithm_is_explained():
    with pytest.raises(InputError, match="give the logarithm of an exposure"):
        GDRegressor(loss="poisson").fit([[0], [1], [2]], [1, 2, 5], offset=[300, 900, 2000])


@pytest.mark.parametrize("loss", LINKED)
def test_a_bad_cell_is_named(loss):
    X, y = linked(tame, 50, 2, loss)
    X[7, 1] = np.inf
    with pytest.raises(InputError, match="'x1' has infinity in row 7 "):
        estimator(loss).fit(X, y)
    X[7, 1], y[9] = 0, np.nan
    with pytest.raises(InputError, match="'y' has NaN in row 9 "):
        estimator(loss).fit(X, y)


@pytest.mark.parametrize(("steps", "excess"), [({}, 2e-5), ({"method": "sgd"}, 0.03)], ids=str)
@pytest.mark.parametrize("loss", LINKED)
def test_partial_fit_comes_close_to_the_fit_of_all_the_chunks(loss, steps, excess):
    X, y, offset = with_offset(awkward, 12_000, 3, loss)
    model = estimator(loss, random_state=0, **steps)
    for rows in np.split(np.arange(12_000), 24):
        model.partial_fit(X[rows], y[rows], offset=offset[rows])
    assert link_excess(eta_of(model, X, offset), X, y, None, offset, loss=loss) <= excess


@pytest.mark.parametrize("loss", ["logistic", "poisson"])
def test_partial_fit_at_a_given_rate_takes_the_textbooks_steps(loss):
    X, y = linked(tame, 60, 3, loss)
    model = estimator(loss, learning_rate=0.05, shuffle=False)
    for rows in np.split(np.arange(60), 3):
        model.partial_fit(X[rows], y[rows])
    np.testing.assert_allclose(parameters(model), textbook(X, y, 0.05, 1, 1, loss=loss)[-1], atol=1e-10)


@pytest.mark.parametrize("loss", LINKED)
def test_a_saved_model_predicts_the_same_and_can_carry_on(loss, tmp_path):
    X, y = linked(awkward, 6000, 3, loss)
    model = estimator(loss).fit(X[:3000], y[:3000])
    model.save(tmp_path / "model.json")
    loaded = gradfit.load(tmp_path / "model.json")
    assert type(loaded) is type(model)
    np.testing.assert_array_equal(loaded.predict(X), model.predict(X))
    assert link_excess(eta_of(loaded.partial_fit(X[3000:], y[3000:]), X), X, y, loss=loss) <= 1e-3


def test_a_hessian_that_one_heavy_row_dominates_does_not_leave_the_process():
    """Its first row over its first entry would be that row."""
    X = np.r_[np.random.default_rng(0).normal(size=(200, 2)), [[9.0, 7.0]]]
    model = GDRegressor(loss="poisson").fit(X, np.round(np.exp(X.sum(1))))
    statistics = pickle.loads(pickle.dumps(model)).model_.statistics
    means = statistics.hessian.moments[0, 1:] / statistics.hessian.moments[0, 0]
    assert statistics.quadratics[0].curved is None
    np.testing.assert_allclose(statistics.basis.centre + statistics.basis.scale * means, X.mean(0))
