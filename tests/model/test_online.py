"""`partial_fit`."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from gradfit import DivergenceError, GDRegressor, InputError, load
from gradfit.schedules import InverseTime, Plateau
from tests.real_tables import real_tables
from tests.reference import awkward, excess, least_squares, objective, tame
from tests.rows.suite import parameters


def stream(model, X, y, size, w=None):
    for start in range(0, len(y), size):
        rows = slice(start, start + size)
        model.partial_fit(X[rows], y[rows], None if w is None else w[rows])
    return model


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("size", [1, 13, 60])
@pytest.mark.parametrize(
    "given",
    [
        {},
        {"optimizer": "adam"},
        {"learning_rate": InverseTime(0.1, 0.1, per="step")},
        {"average": True},
        {"alpha": 0.1, "l1_ratio": 0.5, "degree": 2},
    ],
)
def test_chunks_equal_one_unshuffled_epoch(given, size, store):
    (X, y), given = tame(), {"learning_rate": 0.05, "shuffle": False, **given}
    whole = GDRegressor(method="sgd", max_iter=1, tol=None, **given).fit(X, y)
    chunked = stream(GDRegressor(**given), store(X), y, size)
    np.testing.assert_allclose(parameters(chunked), parameters(whole), atol=1e-12)


@pytest.mark.parametrize("rate", [InverseTime(0.1, 0.5), Plateau(0.3, 0.5, 1)])
@pytest.mark.parametrize(
    "steps", [{"method": "sgd"}, {"batch_size": 8}, {"method": "batch", "optimizer": "momentum"}]
)
def test_a_call_is_an_epoch_and_carries_on_from_fit(steps, rate):
    (X, y), given = tame(), {"learning_rate": rate, "tol": None, "random_state": 0, **steps}
    whole, resumed = GDRegressor(max_iter=9, **given).fit(X, y), GDRegressor(max_iter=3, **given).fit(X, y)
    for _ in range(6):
        resumed = pickle.loads(pickle.dumps(resumed)).partial_fit(X, y)
    np.testing.assert_allclose(parameters(resumed), parameters(whole), atol=1e-12)
    np.testing.assert_allclose(resumed.history_["learning_rate"], whole.history_["learning_rate"])
    assert resumed.n_iter_ == 9


def test_one_default_pass_over_sorted_real_tables():
    for name, X, y in real_tables()[::3]:
        X, y = X[np.argsort(y)], np.sort(y)
        model = stream(GDRegressor(), X, y, max(len(y) // 20, 1))
        assert excess(model.predict(X), X, y) <= 1e-6, name


@pytest.mark.parametrize("size", [1, 50, 700])
@pytest.mark.parametrize(
    "given", [{}, {"degree": 2}, {"alpha": 0.1}, {"alpha": 0.1, "l1_ratio": 1}, {"fit_intercept": False}]
)
def test_the_default_is_the_optimum_so_far_though_ranges_drift(given, size):
    X, y = awkward(2000, 4)
    X[:, 0] = 1e4 + np.arange(2000) ** 2
    X[:1500, 1] = 3.0  # constant for long, and then not
    w = np.random.default_rng(0).integers(1, 4, 2000)
    model = stream(GDRegressor(**given), X[:700], y[:700], size, w[:700])
    np.testing.assert_allclose(
        model.predict(X[:700]),
        GDRegressor(**given).fit(X[:700], y[:700], w[:700]).predict(X[:700]),
        atol=1e-5,
    )
    stream(model, X[700:], y[700:], size, w[700:])
    np.testing.assert_allclose(model.predict(X), GDRegressor(**given).fit(X, y, w).predict(X), atol=1e-5)


@pytest.mark.parametrize(
    ("n", "d", "method"), [(500, 3, "auto"), (100, 150, "auto"), (500, 3, "sgd"), (150_000, 90, "auto")]
)
def test_the_default_carries_on_after_fit(n, d, method):
    X, y = awkward(n, d)
    Y = np.c_[y, -y + X[:, 0]]
    model = GDRegressor(method=method, random_state=0).fit(X[: n * 4 // 5], Y[: n * 4 // 5])
    stream(model.set_params(method="auto"), X[n * 4 // 5 :], Y[n * 4 // 5 :], n // 20)
    assert excess(model.predict(X)[:, 0], X, y) <= 1e-6


@pytest.mark.parametrize("sort", [False, True])
@pytest.mark.parametrize("loss", [{"loss": "huber", "epsilon": 1.0}, {"loss": "quantile", "quantile": 0.8}])
def test_other_losses_come_close_in_one_pass(loss, sort):
    X, y = awkward(20_000, 5)
    order = np.argsort(X[:, 0]) if sort else slice(None)
    model, best = stream(GDRegressor(**loss), X[order], y[order], 100), GDRegressor(**loss).fit(X, y)
    assert objective(model.predict(X), 0, y, **loss) <= 1.01 * objective(best.predict(X), 0, y, **loss)


@pytest.mark.parametrize("degree", [4, 8, 10])
def test_a_polynomial_fitted_on_a_narrow_range_follows_a_wide_one(degree):
    x = np.linspace(0, 10, 3000)[:, None]
    y = np.sin(x[:, 0]) + np.random.default_rng(0).normal(0, 0.1, 3000)
    model = stream(GDRegressor(degree=degree).fit(x[:100], y[:100]), x[100:], y[100:], 100)
    np.testing.assert_allclose(
        model.predict(x), np.polynomial.Polynomial.fit(x[:, 0], y, degree)(x[:, 0]), atol=1e-5
    )


def test_a_polynomial_that_is_read_after_every_few_sorted_rows():
    x = np.linspace(0, 10, 1500)[:, None]
    y, model = np.sin(x[:, 0]) + np.random.default_rng(0).normal(0, 0.1, 1500), GDRegressor(degree=10)
    for start in range(0, 1500, 10):
        assert model.partial_fit(x[start : start + 10], y[start : start + 10]).converged_
    np.testing.assert_allclose(
        model.predict(x), np.polynomial.Polynomial.fit(x[:, 0], y, 10)(x[:, 0]), atol=1e-4
    )


@pytest.mark.parametrize("given", [{}, {"positive": True}, {"alpha": 0.01, "l1_ratio": 1}, {"degree": 2}])
def test_duplicate_columns_and_fewer_rows_than_terms(given):
    for seed in range(25):
        X, y = awkward(40, 6, seed)
        X, model = np.c_[X, X[:, 0], np.repeat([1999, 2008], 20)], GDRegressor(**given)
        for start in range(0, 40, 3):
            assert np.isfinite(model.partial_fit(X[start : start + 3], y[start : start + 3]).coef_).all()
        np.testing.assert_allclose(model.predict(X), GDRegressor(**given).fit(X, y).predict(X), atol=1e-3)


def start_and_end_times(more_columns=0):
    rng, start = np.random.default_rng(0), 1.7e9 + np.arange(3000) * 1e5
    X = np.c_[start, start + rng.uniform(0, 60, 3000), rng.standard_normal((3000, more_columns))]
    return X, X[:, 1] - X[:, 0] + rng.standard_normal(3000)


@pytest.mark.parametrize("first", ["fit", "partial_fit"])
def test_nearly_equal_columns_are_told_apart_also_after_loading(first, tmp_path):
    X, y = start_and_end_times()
    getattr(GDRegressor(), first)(X[:2400], y[:2400]).save(tmp_path / "model.json")
    model = stream(load(tmp_path / "model.json"), X[2400:], y[2400:], 150)
    assert model.converged_
    assert excess(model.predict(X), X, y) <= 1e-8


def test_nearly_equal_columns_are_told_apart_among_many():
    X, y = start_and_end_times(300)
    model = stream(GDRegressor(), X, y, 500)
    assert model.converged_
    assert excess(model.predict(X), X, y) <= 1e-8
    X[:, 1] = X[:, 0]
    assert stream(GDRegressor(), X, y, 500).converged_


def test_very_many_sparse_columns_are_learned_from_their_moments():
    rng = np.random.default_rng(0)
    X = sparse.random_array((60_000, 3000), density=0.003, rng=rng, format="csr")
    y = 2 + X @ rng.standard_normal(3000) + 0.5 * rng.standard_normal(60_000)
    model = stream(GDRegressor(alpha=1e-5), X, y, 1000)
    assert model.score(X, y) > GDRegressor(alpha=1e-5).fit(X, y).score(X, y) - 0.005


@pytest.mark.parametrize("given", [{}, {"learning_rate": 0.01}, {"loss": "huber"}])
def test_memory_stays_bounded(given):
    (X, y), model = tame(12_000), GDRegressor(**given)
    stream(model, X[:2200], y[:2200], 1)
    stream(model, X[2200:], y[2200:], 1)
    assert len(pickle.dumps(model)) < 400_000
    assert len(model.history_["loss"]) <= 1000


@pytest.mark.parametrize(
    "given", [{}, {"learning_rate": 0.05, "optimizer": "momentum"}, {"loss": "quantile"}]
)
@pytest.mark.parametrize("size", [5, 3000])
@pytest.mark.parametrize("fault", ["NaN", "inf", "huge", "narrow", "two targets", "weight"])
def test_a_bad_chunk_leaves_the_model_as_it_was(given, size, fault):
    X, y = tame(3100)
    spoiled, intact = (GDRegressor(random_state=0, **given).partial_fit(X[:50], y[:50]) for _ in range(2))
    bad_x, bad_y, w = X[:size].copy(), y[:size].copy(), np.ones(size)
    bad_x[-1, 0] = np.nan if fault == "NaN" else 0
    bad_y[-1], w[-1] = {"inf": np.inf, "huge": 1e300}.get(fault, 0), -1 if fault == "weight" else 1
    with pytest.raises((InputError, DivergenceError)):
        spoiled.partial_fit(
            bad_x[:, : 2 if fault == "narrow" else 3],
            np.c_[bad_y, bad_y] if fault == "two targets" else bad_y,
            w,
        )
    for model in (spoiled, intact):
        model.partial_fit(X[-50:], y[-50:])
    assert np.array_equal(parameters(spoiled), parameters(intact))


def test_a_rate_that_diverges_across_calls_is_caught():
    X, y = tame(500)
    with pytest.raises(DivergenceError, match="is stable"):
        stream(GDRegressor(learning_rate=3.0), X, y, 1)


def test_a_chunk_may_be_overwritten_after_the_call():
    (X, y), model = tame(40), GDRegressor()
    x, target = np.empty((1, 3)), np.empty(1)
    for i in range(40):
        x[0], target[0] = X[i], y[i]
        model.partial_fit(x, target)
    assert abs(excess(model.predict(X), X, y)) < 1e-10


def test_frames_are_matched_by_name():
    X, y = tame()
    frame = pd.DataFrame(X, columns=list("abc")).assign(kind=list("uv") * 30)
    model = GDRegressor().partial_fit(frame[:30], y[:30]).partial_fit(frame[30:].iloc[:, ::-1], y[30:])
    np.testing.assert_allclose(model.coef_, GDRegressor().fit(frame, y).coef_, atol=1e-10)


def test_what_the_past_rows_cannot_follow_may_not_change():
    X, y = tame()
    with pytest.raises(InputError, match="degree has changed"):
        GDRegressor().partial_fit(X, y).set_params(degree=2).partial_fit(X, y)
    with pytest.raises(InputError, match="early_stopping"):
        GDRegressor(early_stopping=True).partial_fit(X, y)
    relaxed = (
        GDRegressor(alpha=5.0).partial_fit(X[:30], y[:30]).set_params(alpha=0.1).partial_fit(X[30:], y[30:])
    )
    np.testing.assert_allclose(relaxed.coef_, GDRegressor(alpha=0.1).fit(X, y).coef_, atol=1e-10)


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("size", [1, 37, 300, 900])
@pytest.mark.parametrize(("half_life", "weighted"), [(5, False), (150, True), (1e9, False)])
def test_a_half_life_is_least_squares_with_fading_weights(half_life, weighted, size, store):
    X, y = awkward(900, 3)
    y += np.arange(900) / 100 * X[:, 0] / X[:, 0].std()
    w = np.random.default_rng(0).integers(0, 4, 900) + (np.arange(900) == 0) if weighted else np.ones(900)
    model = stream(GDRegressor(half_life=half_life), store(X), y, size, w if weighted else None)
    assert model.converged_
    later_rows = np.count_nonzero(w) - np.cumsum(w > 0)  # a row of no weight does not count
    assert excess(model.predict(X), X, y, w * 0.5 ** (later_rows / half_life)) <= 1e-10


def test_a_half_life_counts_rows_across_the_blocks_of_a_chunk():
    (X, y), w = tame(300), np.arange(300) % 3
    in_blocks = pytest.importorskip("dask.array").from_array(X, ((0, 7, 200, 93), 3))
    model, later_rows = GDRegressor(half_life=20).partial_fit(in_blocks, y, w), 200 - np.cumsum(w > 0)
    assert excess(model.predict(X), X, y, w * 0.5 ** (later_rows / 20)) <= 1e-10


def changing_slope(n=12_000):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, 2)) * [1, 50] + [0, 1000]
    return X, X[:, 0] * np.where(np.arange(n) < n * 2 // 3, 3, -1) + 0.1 * rng.normal(size=n)


@pytest.mark.parametrize(
    "given", [{}, {"loss": "huber"}, {"loss": "quantile"}, {"method": "minibatch"}, {"alpha": 1e-3}], ids=str
)
def test_a_half_life_follows_a_change(given):
    model = stream(GDRegressor(half_life=300, random_state=0, **given), *changing_slope(), 250)
    assert model.coef_[0] == pytest.approx(-1, abs=0.05)


@pytest.mark.parametrize("method", ["sgd", "minibatch"])
def test_a_named_method_takes_its_own_steps_and_so_follows_a_change(method):
    X, y = changing_slope()
    model = stream(GDRegressor(method=method, random_state=0), X, y, 200)
    assert (model.method_, model.converged_) == (method, False)
    assert model.history_["updates"][-1] == (12_000 if method == "sgd" else 60 * 4)
    assert model.coef_[0] == pytest.approx(-1, abs=0.1)
    assert stream(GDRegressor(), X, y, 200).coef_[0] == pytest.approx(5 / 3, abs=0.1)


@pytest.mark.parametrize("given", [{"method": "sgd"}, {"method": "batch"}, {"optimizer": "adam"}], ids=str)
def test_a_named_method_settles_on_steady_rows(given):
    X, y = awkward(20_000, 4)
    assert excess(stream(GDRegressor(random_state=0, **given), X, y, 500).predict(X), X, y) <= 0.02


@pytest.mark.parametrize("far_row", [0, 1, 4321])
def test_after_a_fit_that_sampled_it_does_not_claim_the_optimum(far_row, monkeypatch):
    monkeypatch.setattr("gradfit.descent.geometry.sample_stride", lambda rows: 8)
    rng = np.random.default_rng(far_row)
    X = rng.normal(size=(45_000, 30))
    X[:, 0] *= 0.02
    X[far_row, 0] = 5
    y = X[:, 1] + X[:, 0] * np.where(np.arange(45_000) < 40_000, 1, 20) + 0.1 * rng.normal(size=45_000)
    model = GDRegressor().fit(X[:40_000], y[:40_000]).partial_fit(X[40_000:], y[40_000:])
    assert excess(model.predict(X), X, y) <= (1e-10 if model.converged_ else 1e-3)


@pytest.mark.parametrize("n_first", [1, 3, 6])
@pytest.mark.parametrize("first", ["fit", "partial_fit"])
def test_rows_that_are_fitted_exactly_do_not_set_hubers_epsilon(first, n_first):
    X, y = awkward(20_000, 5)
    model = getattr(GDRegressor(loss="huber"), first)(X[:n_first], y[:n_first])
    stream(model, X[n_first:], y[n_first:], 5000)
    assert model.epsilon_ == pytest.approx(GDRegressor(loss="huber").fit(X, y).epsilon_, rel=0.1)


@pytest.mark.parametrize("noise", [0, 1])
@pytest.mark.parametrize("seed", range(8))
def test_a_model_that_is_read_after_each_of_its_first_rows_stays_proven(seed, noise):
    X, y = awkward(12, 1 + seed % 5, seed, noise)
    model = GDRegressor()
    assert all(model.partial_fit(X[i : i + 1], y[i : i + 1]).converged_ for i in range(12))
    np.testing.assert_allclose(model.predict(X), least_squares(X, y), rtol=1e-9)


@pytest.mark.parametrize(("n_first", "size"), [(1, 1), (2, 20), (2, 100)])
@pytest.mark.parametrize("loss", ["huber", "quantile", "epsilon_insensitive", "poisson"])
@pytest.mark.parametrize(
    "given", [{"method": "sgd"}, {"optimizer": "adam"}, {"learning_rate": 0.02}], ids=str
)
def test_steps_are_not_thrown_off_by_a_start_on_few_rows(given, loss, n_first, size):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(400, 2))
    y = rng.poisson(np.exp(1 + X @ [0.3, 0.5])) if loss == "poisson" else X @ [1, 2] + rng.normal(size=400)
    model = GDRegressor(loss=loss, random_state=0, **given).partial_fit(X[:n_first], y[:n_first])
    stream(model, X[n_first:], y[n_first:], size)
    assert model.score(X, y) > GDRegressor(loss=loss).fit(X, y).score(X, y) - 0.1


@pytest.mark.parametrize(("given", "n_first"), [({"alpha": 1e-3}, 3), ({}, 8)])
@pytest.mark.parametrize("seed", range(4))
def test_a_nearly_exact_fit_does_not_hand_its_epsilon_on(given, n_first, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(6000, 5))
    y = X @ np.arange(5) + rng.normal(size=6000)
    model = pickle.loads(pickle.dumps(GDRegressor(loss="huber", **given).fit(X[:n_first], y[:n_first])))
    assert stream(model, X[n_first:], y[n_first:], 3000).epsilon_ == pytest.approx(1.345, rel=0.1)


def test_the_first_rows_are_kept_while_levels_arrive():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.normal(size=300), "shop": np.array([*"abcdefgh"])[np.arange(300) // 4 % 8]})
    model = stream(GDRegressor(loss="huber", method="sgd"), X, 2 * X.x + rng.normal(size=300), 1)
    assert 0.5 < model.epsilon_ < 2
    assert model.coef_[0] == pytest.approx(2, abs=0.3)
