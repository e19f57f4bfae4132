"""A warning's figures are the run's own, and its remedy works when it is applied as written."""

import re
import warnings

import numpy as np
import pytest
from scipy import sparse

from gradfit import ConvergenceWarning, DivergenceError, GDRegressor, compare
from gradfit.descent import remedy
from gradfit.schedules import Exponential, InversePower, InverseTime, Plateau, Staircase
from tests.reference import tame

SETTING = re.compile(r"(learning_rate|max_iter|tol)=('auto'|Exponential\((.*?), decay=(.*?)\)|[\d.e+-]*\d)")


def table(rng):
    n, d = rng.choice([30, 100, 333, 2500]), rng.choice([1, 1, 2, 5, 12])
    X = rng.choice([rng.uniform(0, 2, (n, d)), rng.normal(size=(n, d)), rng.lognormal(0, 0.7, (n, d))])
    X = X * rng.choice([1, 1, 1, 0.2, 8], d)
    return X, 4 + X @ rng.normal(0, 3, d) + rng.choice([0.1, 1, 3]) * rng.standard_t(6, n)


def settings(rng, X):
    def one_of(*choices):
        return choices[rng.integers(len(choices))]

    rate = float(10 ** rng.uniform(-3.5, 0.3) / (1 + (X**2).sum(1).mean()))
    decaying = InverseTime(rate), InverseTime(rate, 0.02), Exponential(rate, 0.9), InversePower(rate)
    return {
        "learning_rate": one_of(*[rate] * 6, *decaying, Staircase(rate), Plateau(rate)),
        "max_iter": one_of(3, 20, 100, 1000),
        "optimizer": one_of(*["auto"] * 5, "momentum", "nesterov", "adam", "rmsprop", "adagrad"),
        "random_state": int(rng.integers(1000)),
        **one_of({"method": "batch"}, {"method": "sgd"}, {"batch_size": one_of(8, 16)}),
        **one_of(
            *[{}] * 9,
            {"loss": "huber"},
            {"loss": "quantile"},
            {"alpha": 0.1},
            {"alpha": 0.05, "l1_ratio": 1},
            {"shuffle": False},
            {"average": True},
            {"fit_intercept": False},
        ),
    }


def fitted(X, y, given):
    """The model, and its warning if it gave one."""
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always", ConvergenceWarning)
        model = GDRegressor(**given).fit(X, y)
    return model, str(said[0].message) if said else ""


def remedy_in(message):
    changes = {}
    for name, value, rate, decay in SETTING.findall(message.partition(" Use ")[2]):
        if rate:
            changes[name] = Exponential(float(rate), float(decay))
        else:
            changes[name] = (
                "auto" if value == "'auto'" else int(value) if name == "max_iter" else float(value)
            )
    return changes


def lowest_loss(X, y, given):
    shape = {name: given[name] for name in ("loss", "alpha", "l1_ratio", "fit_intercept") if name in given}
    return GDRegressor(**shape).fit(X, y).history_["loss"][-1]


def outcome(X, y, given):
    """What becomes of a run, and of its remedy, with the message that gave the remedy."""
    try:
        model, message = fitted(X, y, given)
    except DivergenceError as error:
        fitted(X, y, given | {"learning_rate": error.stable_rate})
        return "diverged, then stable", str(error)
    if not message:
        return "converged", ""
    best = lowest_loss(X, y, given)
    before = model.history_["loss"][-1] - best
    stated = float(re.search(r"excess loss is ([\d.]+e[+-]\d+)", message)[1])
    if best > 1e-6 * y.var():
        assert stated == pytest.approx(before / best, rel=0.06)
    again, _ = fitted(X, y, given | remedy_in(message))
    if again.converged_:
        return "reached tol", message
    return "tenfold" if again.history_["loss"][-1] - best <= before / 10 else "failed", message


def case(seed):
    rng = np.random.default_rng(seed)
    X, y = table(rng)
    return X, y, settings(rng, X)


@pytest.fixture
def line():
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 2, (100, 1))
    return X, 4 + 3 * X[:, 0] + rng.normal(0, 1, 100)


@pytest.mark.parametrize("seed", range(60))
def test_a_remedy_reaches_tol_or_lowers_the_excess_tenfold(seed):
    result, message = outcome(*case(seed))
    assert result != "failed", message


@pytest.mark.parametrize("optimizer", ["plain", "momentum", "nesterov"])
@pytest.mark.parametrize("method", [{"method": "batch"}, {"method": "sgd"}, {"batch_size": 16}])
@pytest.mark.parametrize("rate", [1e-4, 0.02])
def test_the_curvature_alone_foretells_a_remedy(line, monkeypatch, rate, method, optimizer):
    monkeypatch.setattr(remedy, "_REHEARSAL_TIME", 0)
    given = {"learning_rate": rate, "optimizer": optimizer, "max_iter": 30, "random_state": 0, **method}
    result, message = outcome(*line, given)
    assert result == "reached tol"
    assert "'auto'" not in message


def test_a_wide_sparse_table_gets_a_rate_that_works():
    rng = np.random.default_rng(0)
    X = sparse.random_array((3000, 300), density=0.05, rng=rng, format="csr")
    y = X @ rng.normal(size=300) + rng.normal(size=3000)
    result, message = outcome(X, y, {"method": "batch", "learning_rate": 0.01, "max_iter": 20})
    assert result == "reached tol"
    assert "'auto'" not in message


@pytest.mark.parametrize(("rate", "epochs"), [(0.05, 1000), (0.1, 500), (0.3, 150)])
def test_a_steady_fall_is_told_how_many_more_epochs_it_needs(line, rate, epochs):
    _, message = fitted(*line, {"learning_rate": rate, "max_iter": epochs})
    needed = GDRegressor(learning_rate=rate, max_iter=10_000).fit(*line).n_iter_
    assert "overshoot" not in message
    assert list(remedy_in(message)) == ["max_iter"]
    assert needed <= remedy_in(message)["max_iter"] <= 1.3 * needed


def test_a_rate_just_under_the_limit_is_told_the_limit(line):
    design = np.c_[np.ones(100), line[0]]
    limit = 2 / np.linalg.eigvalsh(design.T @ design / 100)[-1]
    result, message = outcome(*line, {"learning_rate": 0.9999 * limit})
    assert f"zigzag, since the limit of a stable rate is about {limit:.3g}" in message
    assert result == "reached tol"


@pytest.mark.parametrize(("method", "seed"), [("batch", 0), *(("sgd", seed) for seed in range(12))])
def test_a_column_of_years_is_blamed_and_not_the_rate(line, method, seed):
    given = {"method": method, "learning_rate": 1e-7, "random_state": seed}
    result, message = outcome(line[0] + 2000, line[1], given)
    assert "scale the columns" in message
    assert result == "reached tol"


def test_noise_is_recognised_in_two_long_epochs():
    X = np.random.default_rng(0).normal(size=(50_000, 6))
    given = {"method": "sgd", "learning_rate": 0.01, "max_iter": 2, "random_state": 0}
    result, message = outcome(X[:, 1:], X.sum(1), given)
    assert "Noise" in message
    assert result == "reached tol"


def test_of_several_targets_the_farthest_is_advised(line):
    X, y = line
    targets = np.c_[np.random.default_rng(1).normal(size=100), 100 * X[:, 0] + y]
    given = {"learning_rate": 0.05, "max_iter": 300}
    _, message = fitted(X, targets, given)
    assert "Target 1:" in message
    assert fitted(X, targets, given | remedy_in(message))[0].converged_


def test_a_comparisons_notes_agree_with_its_table(line):
    runs = compare(*line, method="sgd", learning_rate=[1e-5, 0.05], max_iter=100, random_state=0)
    assert [run.status for run in runs] == ["too slow", "wobbling"]
    for run in runs:
        assert f"excess loss is {run.excess:.1e}" in run.note


def test_a_frozen_rate_is_blamed_even_in_a_narrow_bowl():
    rng = np.random.default_rng(3)
    X = np.c_[rng.uniform(50, 200, 60), rng.integers(1, 6, 60)]
    y = 20 + X @ [2, 9] + rng.normal(0, 15, 60)
    assert "decayed too fast" in fitted(X, y, {"learning_rate": Exponential(5e-5, decay=0.5)})[1]


def test_a_divergence_names_the_highest_loss_and_its_epoch():
    X = np.linspace(1, 10, 40)[:, None]
    with pytest.raises(DivergenceError) as raised:
        GDRegressor(learning_rate=Exponential(0.5, decay=0.5)).fit(X, 35 + 5 * X[:, 0])
    losses = raised.value.history["loss"]
    assert losses[-1] < losses.max()
    assert f"reached {losses.max():.3g} by epoch {losses.argmax() + 1}." in str(raised.value)


@pytest.mark.parametrize("order", [[0, 1], [1, 0]])
def test_tuned_steps_warn_of_the_target_that_is_furthest_off(order):
    X = tame(200, 3)[0]
    noise = np.random.default_rng(0).normal(size=200)
    Y = np.c_[noise, X.sum(axis=1) + 1e-3 * noise][:, order]  # the excess is relative to the noise
    with pytest.warns(ConvergenceWarning, match=f"Target {order.index(1)}: "):
        GDRegressor(method="sgd", max_iter=1, tol=1e-9, random_state=0).fit(X, Y)


HELD_BY_A_RIDGE = {"init": "random", "fit_intercept": False, "random_state": 0, "max_iter": 8}


@pytest.mark.parametrize(("unit", "alpha"), [(0, 0.5), (1e-6, 0.5), (1, 1e6)])
@pytest.mark.parametrize("loss", ["squared_error", "quantile"])
def test_an_adaptive_optimizers_stable_rate_allows_for_the_ridge(unit, alpha, loss):
    X, y = tame()
    given = HELD_BY_A_RIDGE | {"optimizer": "adam", "alpha": alpha, "loss": loss, "tol": None}
    with pytest.raises(DivergenceError) as caught:
        GDRegressor(learning_rate=1000, **given).fit(unit * X, y)
    stable = caught.value.stable_rate
    losses = GDRegressor(learning_rate=stable, **given).fit(unit * X, y).history_["loss"]
    at_the_start = GDRegressor(learning_rate=1e-12, **given).fit(unit * X, y).history_["loss"][0]
    assert losses.max() < at_the_start


def test_batches_that_only_a_ridge_curves_get_a_remedy_that_works():
    X, y = tame()
    given = HELD_BY_A_RIDGE | {"method": "sgd", "alpha": 0.5, "learning_rate": 1e-5}
    _, message = fitted(0 * X, y, given)
    model, _ = fitted(0 * X, y, given | remedy_in(message))
    assert model.converged_
    assert model.history_["loss"][-1] == pytest.approx(np.mean(y**2) / 2, rel=1e-4)
