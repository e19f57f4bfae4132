"""With an explicit rate, the steps are the textbook's."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.preprocessing import PolynomialFeatures

from gradfit import ConvergenceWarning, DivergenceError, GDRegressor, optimizers
from gradfit.schedules import Exponential, InversePower, InverseTime, Piecewise, Plateau, Staircase
from tests.reference import excess, objective, tame, textbook
from tests.rows.suite import LOSSES, parameters


def steps(batch, n, **more):
    size = {"method": "sgd"} if batch == 1 else {"method": "batch"} if batch == n else {"batch_size": batch}
    return GDRegressor(**{"shuffle": False, "tol": None, **size, **more})


@pytest.fixture
def line():
    rng = np.random.RandomState(42)
    X = 2 * rng.rand(100, 1)
    return X, 4 + 3 * X[:, 0] + rng.randn(100)


STORES = {
    "rows": np.ascontiguousarray,
    "columns": np.asfortranarray,
    "sliced": lambda X: np.c_[X, X][:, : X.shape[1]],
    "lists": np.ndarray.tolist,
    "sparse": sparse.csr_array,
    "sparse by column": sparse.csc_matrix,
}


@settings(max_examples=250, deadline=None, derandomize=True)
@given(
    n=st.integers(1, 70),
    d=st.integers(1, 27),
    batch=st.sampled_from([1, 1, 2, 7, 16, 33, 100]),
    store=st.sampled_from(sorted(STORES)),
    dtype=st.sampled_from([np.float64, np.float32, np.int32, bool]),
    loss=st.sampled_from(LOSSES),
    penalty=st.sampled_from([(0, 0), (0.3, 0), (0.05, 1), (0.2, 0.3)]),
    rate=st.sampled_from([0.02, InverseTime(0.02, 0.5), InversePower(0.02, per="step")]),
    weighted=st.booleans(),
    keep_path=st.booleans(),
)
def test_iterates_equal_a_numpy_loop(n, d, batch, store, dtype, loss, penalty, rate, weighted, keep_path):
    X, y = tame(n, d, seed=n + d)
    X = (X * (abs(X) > 0.1) * (3 if dtype is np.int32 else 1)).astype(dtype)
    w = np.random.default_rng(n).uniform(0.5, 2, n) if weighted else None
    start, shared = np.linspace(-0.3, 0.3, d + 1), {"alpha": penalty[0], "l1_ratio": penalty[1], **loss}
    model = steps(batch, n, learning_rate=rate, max_iter=3, keep_path=keep_path, **shared)
    model.fit(STORES[store](X), y, w, start[1:], start[0])
    per_step = getattr(rate, "per", "") == "step"
    path = textbook(X, y, rate, 3, batch, w, start, per_step=per_step, **shared)
    np.testing.assert_allclose(parameters(model), path[-1], rtol=0, atol=1e-10)
    if keep_path:
        np.testing.assert_allclose(model.path_, path, rtol=0, atol=1e-10)
    ends = path[len(path) // 3 - 1 :: len(path) // 3]
    losses = [objective(theta[0] + X @ theta[1:], theta[1:], y, w, **shared) for theta in ends]
    np.testing.assert_allclose(model.history_["loss"], losses, rtol=1e-10, atol=1e-14)


@pytest.mark.parametrize(
    ("n", "d", "batch"),
    [(30_011, 21, 1), (30_011, 21, 500), (30_011, 21, 30_011), (700, 611, 700), (90, 611, 7), (90, 611, 1)],
)
@pytest.mark.parametrize("order", "CF")
def test_large_tables_take_the_same_steps(n, d, batch, order):
    X, y = tame(n, d)
    rate = InverseTime(0.05, per="step", decay=0.001)
    model = steps(batch, n, learning_rate=rate, max_iter=2).fit(np.asarray(X, order=order), y)
    np.testing.assert_allclose(
        parameters(model), textbook(X, y, rate, 2, batch, per_step=True)[-1], atol=1e-10
    )


def test_polynomial_steps_are_on_the_raw_monomials():
    X, y = tame(40, 2)
    terms = PolynomialFeatures(3, include_bias=False).fit_transform(X)
    for batch in (1, 9, 40):
        for stored in (X, sparse.csr_array(X)):
            model = steps(batch, 40, learning_rate=0.1, max_iter=4, degree=3).fit(stored, y)
            np.testing.assert_allclose(parameters(model), textbook(terms, y, 0.1, 4, batch)[-1], atol=1e-10)


@pytest.mark.parametrize("d", [1, 4])
@pytest.mark.parametrize("batch", [1, 6, 30])
def test_without_an_intercept_only_the_coefficients_move(batch, d):
    (X, y), theta = tame(30, d), np.zeros(d)
    for rows in np.split(np.arange(30), 30 // batch):
        theta = theta - 0.1 * X[rows].T @ (X[rows] @ theta - y[rows]) / batch
    model = steps(batch, 30, learning_rate=0.1, max_iter=1, fit_intercept=False).fit(X, y)
    np.testing.assert_allclose(parameters(model), np.r_[0, theta], atol=1e-12)


def published(name):
    """Each optimizer as its paper has it: a function from the gradient to the direction."""
    m = v = t = 0

    def direction(g):
        nonlocal m, v, t
        t += 1
        if name in ("momentum", "nesterov"):
            m = 0.9 * m + g
            return m if name == "momentum" else g + 0.9 * m
        if name in ("adagrad", "rmsprop"):
            v = v + g**2 if name == "adagrad" else 0.9 * v + 0.1 * g**2
            return g / (np.sqrt(v) + 1e-8)
        m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g**2
        return m / (1 - 0.9**t) / (np.sqrt(v / (1 - 0.999**t)) + 1e-8)

    return direction


@pytest.mark.parametrize("store", ["rows", "sparse"])
@pytest.mark.parametrize("batch", [1, 7, 50])
@pytest.mark.parametrize("name", ["momentum", "nesterov", "adagrad", "rmsprop", "adam"])
def test_optimizers_follow_their_formulas(name, batch, store):
    X, y = tame(50, 4)
    model = steps(batch, 50, learning_rate=0.01, optimizer=name, max_iter=4, alpha=0.1).fit(
        STORES[store](X), y
    )
    expected = textbook(X, y, 0.01, 4, batch, alpha=0.1, rule=published(name))[-1]
    np.testing.assert_allclose(parameters(model), expected, atol=1e-10)


def test_an_optimizer_object_carries_its_constants():
    X, y = tame()
    model = steps(60, 60, learning_rate=0.1, optimizer=optimizers.Momentum(beta=0), max_iter=9).fit(X, y)
    np.testing.assert_allclose(parameters(model), textbook(X, y, 0.1, 9, 60)[-1], atol=1e-12)


@pytest.mark.parametrize("name", ["plain", "momentum", "nesterov", "adagrad", "adam"])
def test_every_optimizer_reaches_the_lassos_optimum(name):
    X, y = tame(80, 5)
    lasso = {"alpha": 0.08, "l1_ratio": 1}
    model = GDRegressor(learning_rate=0.3, optimizer=name, max_iter=5000, **lasso).fit(X, y)
    best = GDRegressor(**lasso).fit(X, y)
    np.testing.assert_allclose(model.coef_, best.coef_, atol=1e-3)
    assert list(model.coef_ == 0) == list(best.coef_ == 0)


@pytest.mark.parametrize(("average", "skipped"), [(True, 0), (25, 24)])
def test_averaging_reports_the_mean_of_the_iterates(average, skipped):
    X, y = tame(20, 3)
    model = steps(1, 20, learning_rate=0.1, max_iter=3, average=average).fit(X, y)
    np.testing.assert_allclose(parameters(model), textbook(X, y, 0.1, 3, 1)[skipped:].mean(0), atol=1e-12)


def test_each_epoch_takes_every_row_once_in_a_new_order():
    n = 40
    model = GDRegressor(
        method="sgd", learning_rate=0.5, fit_intercept=False, max_iter=3, tol=None, keep_path=True
    )
    path = model.set_params(random_state=0).fit(np.eye(n), np.ones(n)).path_[:, 1:]
    orders = np.diff(path, axis=0, prepend=0).argmax(1).reshape(3, n)
    assert (np.sort(orders) == np.arange(n)).all()
    assert len({tuple(order) for order in orders}) == 3
    assert np.array_equal(model.set_params(keep_path=True).fit(np.eye(n), np.ones(n)).path_[:, 1:], path)


def test_watching_a_run_does_not_change_it():
    X, y = tame()
    given = {"method": "sgd", "learning_rate": 0.05, "max_iter": 7, "tol": None, "random_state": 3}
    states = []
    watched, alone = GDRegressor(callback=states.append, **given).fit(X, y), GDRegressor(**given).fit(X, y)
    assert np.array_equal(watched.coef_, alone.coef_)
    assert [state.epoch for state in states] == list(range(7))
    assert [state.loss for state in states] == list(alone.history_["loss"])
    assert (states[-1].intercept, states[-1].learning_rate) == (alone.intercept_, 0.05)


@pytest.mark.parametrize(
    ("schedule", "rates"),
    [
        (InverseTime(0.2), [0.2, 0.1, 0.2 / 3, 0.05]),
        (Exponential(0.2, 0.5), [0.2, 0.1, 0.05, 0.025]),
        (InversePower(0.2, 2), [0.2, 0.05, 0.2 / 9, 0.0125]),
        (Staircase(0.2, 0.1, 3), [0.2, 0.2, 0.2, 0.02]),
        (Piecewise({0: 0.1, 2: 0.01}), [0.1, 0.1, 0.01, 0.01]),
        (lambda e: 0.1 if e % 2 else 0.2, [0.2, 0.1, 0.2, 0.1]),
    ],
)
def test_decay_goes_by_the_epoch(schedule, rates):
    X, y = tame(30)
    model = steps(7, 30, learning_rate=schedule, max_iter=4).fit(X, y)
    np.testing.assert_allclose(model.history_["learning_rate"], rates)
    np.testing.assert_allclose(parameters(model), textbook(X, y, rates.__getitem__, 4, 7)[-1], atol=1e-12)


def test_plateau_cuts_the_rate_when_the_loss_stops_falling(line):
    model = GDRegressor(method="sgd", learning_rate=Plateau(0.1, 0.5, 3), random_state=0).fit(*line)
    rate, waited, lowest = 0.1, 0, np.inf
    for loss, used in zip(model.history_["loss"], model.history_["learning_rate"], strict=True):
        assert used == rate
        waited, lowest = 0 if loss < lowest else waited + 1, min(lowest, loss)
        rate, waited = (rate / 2, 0) if waited == 3 else (rate, waited)
    assert model.converged_
    assert rate < 0.01


@pytest.mark.parametrize(
    ("given", "limit"),
    [
        ({"method": "batch", "max_iter": 1000}, 1e-10),
        ({"method": "sgd", "max_iter": 500}, 0.6),
        ({"batch_size": 20, "shuffle": False}, 1e-2),
        ({"batch_size": 10}, 5e-2),
    ],
)
def test_the_textbooks_line(line, given, limit):
    model = GDRegressor(learning_rate=0.1, tol=None, random_state=0, **given).fit(*line)
    assert model.n_iter_ == model.max_iter
    assert abs(excess(model.predict(line[0]), *line)) < limit


def test_a_constant_rate_wobbles_some_decay_settles_and_too_much_stalls(line):
    best = GDRegressor().fit(*line).history_["loss"][-1]

    def late_excess(rate):
        model = GDRegressor(batch_size=10, learning_rate=rate, tol=None, random_state=0).fit(*line)
        return model.history_["loss"][-200:].mean() / best - 1

    assert 2e-3 < late_excess(0.1) < 8e-3
    assert late_excess(InverseTime(0.1, decay=0.05)) < 1e-5
    assert 1e-2 < late_excess(InverseTime(0.1, decay=1)) < 6e-2


@pytest.mark.parametrize(
    ("given", "says"),
    [
        ({"batch_size": 10, "learning_rate": 0.1}, "Noise .* decay"),
        ({"batch_size": 10, "learning_rate": 0.1, "shuffle": False}, "Noise .* decay"),
        ({"batch_size": 10, "learning_rate": InverseTime(0.1, decay=1)}, r"e-02.* stalled.*decayed too fast"),
        ({"learning_rate": 1e-4}, "rate is too small"),
        ({"method": "sgd", "learning_rate": 1e-6}, "rate is too small"),
        ({"optimizer": "adam", "learning_rate": 1e-4}, "rate is too small"),
    ],
)
def test_the_warning_names_the_cause(line, given, says):
    with pytest.warns(ConvergenceWarning, match=says):
        model = GDRegressor(random_state=0, **given).fit(*line)
    assert not model.converged_


def test_the_warning_blames_scale_when_no_rate_would_do(line):
    with pytest.warns(ConvergenceWarning, match="scale the columns"):
        GDRegressor(learning_rate=1e-4).fit(100 * line[0], line[1])


def test_five_rows_predict_44():
    X, y = [[1, 1, 1], [1, 1, 2], [2, 2, 2], [1, 2, 3], [2, 3, 4]], [3, 4, 6, 6, 9]
    assert GDRegressor().fit(X, y).predict([[12, 15, 17]]) == pytest.approx([44], abs=1e-12)
    stepped = GDRegressor(learning_rate=0.1, max_iter=20_000).fit(X, y)
    assert stepped.converged_
    assert stepped.predict([[12, 15, 17]]) == pytest.approx([44], abs=1e-4)


def test_it_stops_at_the_first_epoch_within_tol_counting_the_penalty(line):
    model = GDRegressor(learning_rate=0.1, alpha=0.3, tol=1e-6).fit(*line)
    X, y = line[0][:, 0] - line[0].mean(), line[1] - line[1].mean()
    slope = X @ y / (X @ X + 0.3 * 100)
    excesses = model.history_["loss"] / objective(slope * X, np.array([slope]), y, alpha=0.3) - 1
    assert excesses[-1] <= 1e-6 < excesses[-2]


@pytest.mark.parametrize("tol", ["auto", None])
@pytest.mark.parametrize(
    "given", [{}, {"method": "sgd"}, {"batch_size": 8}, {"optimizer": "momentum"}, {"optimizer": "nesterov"}]
)
def test_divergence_is_an_error_that_names_a_stable_rate(line, given, tol):
    X, y = 30 * line[0], line[1]
    model = GDRegressor(learning_rate=0.1, tol=tol, random_state=0, **given)
    with pytest.raises(DivergenceError) as raised:
        model.fit(X, y)
    assert f"{raised.value.stable_rate:g}" in str(raised.value)
    assert len(raised.value.history["loss"]) >= 1
    assert not hasattr(model, "coef_")
    losses = model.set_params(learning_rate=raised.value.stable_rate, tol=None).fit(X, y).history_["loss"]
    assert losses[-1] < (y @ y) / 200 / 4


def test_a_rate_just_past_the_limit_is_caught_while_the_loss_is_still_small(line):
    A = np.c_[np.ones(100), line[0]]
    limit = 2 / np.linalg.eigvalsh(A.T @ A / 100)[-1]
    with pytest.raises(DivergenceError):
        GDRegressor(learning_rate=1.0005 * limit, max_iter=200).fit(*line)
    assert GDRegressor(learning_rate=0.98 * limit).fit(*line).converged_


def test_a_decaying_rate_may_rise_and_come_back(line):
    model = GDRegressor(learning_rate=InverseTime(1.5, decay=0.2)).set_params(tol=1e-2).fit(*line)
    assert model.history_["loss"].max() > 100 * model.history_["loss"][-1]
    assert model.converged_


@pytest.mark.parametrize(
    ("n", "method", "batch"),
    [
        (1999, "batch", 1999),
        (2000, "minibatch", 64),
        (40_000, "minibatch", 256),
        (300_000, "minibatch", 1024),
    ],
)
def test_the_rule_for_a_method_and_a_batch_size(n, method, batch):
    model = GDRegressor(learning_rate=0.1, max_iter=1, tol=None).fit(*tame(n, 1))
    assert (model.method_, model.history_["updates"][0]) == (method, -(-n // batch))


def test_the_error_of_a_diverged_fit_holds_its_steps():
    X, y = np.array([[1.0], [2.0], [3.0]]), np.array([2.0, 3.0, 5.0])
    with pytest.raises(DivergenceError) as raised:
        GDRegressor(learning_rate=0.9, keep_path=True).fit(X, y)
    run = raised.value.result
    design, theta = np.column_stack([np.ones(3), X]), np.zeros(2)
    assert run.settings.learning_rate == 0.9
    assert len(run.path) == len(raised.value.history["loss"])
    for step in run.path:
        theta = theta - 0.9 * design.T @ (design @ theta - y) / 3
        np.testing.assert_allclose(step[0], theta)


@pytest.mark.parametrize("l1_ratio", [0, 0.3])
def test_sparse_rows_take_the_dense_steps_under_a_standardised_penalty(l1_ratio):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(40, 6)) * (rng.random((40, 6)) < 0.3) * np.arange(1, 7) / 4, rng.normal(size=40)
    steps = {"method": "sgd", "learning_rate": 0.1, "shuffle": False, "max_iter": 3, "tol": None}
    model = GDRegressor(alpha=0.3, l1_ratio=l1_ratio, standardize=True, **steps)
    np.testing.assert_allclose(model.fit(sparse.csr_array(X), y).coef_, model.fit(X, y).coef_, atol=1e-12)
