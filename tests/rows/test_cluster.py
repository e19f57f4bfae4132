"""Dask collections, on local threads and on a cluster of worker processes."""

import gc
import os
import signal
import subprocess
import sys
import time
import uuid
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

dask = pytest.importorskip("dask")

import dask.array as da  # noqa: E402
import dask.dataframe as dd  # noqa: E402

from gradfit import GDRegressor, summarize  # noqa: E402
from gradfit.inputs.lookup import as_table  # noqa: E402
from gradfit.model.fit import fit  # noqa: E402
from gradfit.problem.basis import plain_basis  # noqa: E402
from gradfit.problem.settings import Settings  # noqa: E402
from gradfit.rows import cluster, dense_steps, local, shuffle  # noqa: E402
from gradfit.rows.host import make_block  # noqa: E402
from gradfit.schedules import InverseTime  # noqa: E402
from tests.reference import awkward, excess, objective, tame, textbook  # noqa: E402
from tests.rows.suite import LOSSES, SourceSuite, parameters, weights_for  # noqa: E402


def uneven(n):
    """Chunks of no rows, of one, and of many."""
    return (0, n // 7, 1, 0, n // 2, n - n // 7 - 1 - n // 2)


def chunked(array, rows):
    return None if array is None else da.from_array(array, chunks=(rows, *array.shape[1:]))


def of_unknown_size(array, rows):
    return chunked(array, rows)[da.ones(len(array), dtype=bool, chunks=(rows,))]


def sorted_by_target(X, y):
    return X[np.argsort(y)], np.sort(y)


def shops(n=600):
    """Sorted by town, so that no partition has every level."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "area": rng.uniform(20, 200, n),
            "town": np.sort(rng.choice(["Aba", "Bern", "Cork", "Doha"], n)),
            "kind": pd.Categorical(rng.choice(["kiosk", "mall"], n)),
            "zone": rng.integers(1, 4, n),
            "open": rng.random(n) < 0.5,
        }
    )
    return frame.assign(
        rent=3 * frame.area + 40 * (frame.town == "Cork") + frame.zone**2 + rng.normal(size=n)
    )


def error_of(call, *arguments, **options):
    with pytest.raises(ValueError) as raised:  # noqa: PT011
        call(*arguments, **options)
    return type(raised.value), str(raised.value)


def kill_the_fullest(client):
    """End, without warning, the worker process that holds the most."""
    client.wait_for_workers(2)
    held = client.has_what()
    address = max(held, key=lambda worker: len(held[worker]))
    os.kill(client.run(os.getpid, workers=[address])[address], getattr(signal, "SIGKILL", signal.SIGTERM))
    return address


@pytest.fixture
def small_deals(monkeypatch):
    """Small partitions are dealt out and walked as large ones are."""
    monkeypatch.setattr(cluster, "SHUFFLED_BYTES", 1)


@pytest.mark.usefixtures("small_deals")
class TestUnevenArrays(SourceSuite):
    def store(self, X, y, w):
        return chunked(X, uneven(len(X))), chunked(y, uneven(len(X))), chunked(w, 17)


class TestUnknownChunksWithoutRoom(SourceSuite):
    @pytest.fixture(autouse=True)
    def no_room(self, monkeypatch):
        monkeypatch.setattr(local, "_memory_is_short", lambda: True)
        monkeypatch.setattr(cluster, "GATHERED_BYTES", 0)
        monkeypatch.setattr(cluster, "_FAN_IN", 2)
        monkeypatch.setattr(dense_steps, "_COPY_CELLS", 0)

    def store(self, X, y, w):
        return of_unknown_size(X, len(X) // 3 + 1), of_unknown_size(y, 31), w


@pytest.mark.usefixtures("small_deals")
class TestSparseBlocks(SourceSuite):
    def as_stored(self, X):
        return X * (np.random.default_rng(2).random(X.shape) < 0.6)

    def store(self, X, y, w):
        return chunked(X, uneven(len(X))).map_blocks(sparse.csr_matrix), y, chunked(w, 50)


class TestFrames(SourceSuite):
    def store(self, X, y, w):
        frames = pd.DataFrame(X).add_prefix("x"), pd.Series(y) if y.ndim == 1 else pd.DataFrame(y)
        return dd.from_pandas(frames[0], 3), dd.from_pandas(frames[1], 2), chunked(w, 40)


@pytest.mark.usefixtures("client")
class TestOnWorkerProcesses:
    @pytest.mark.filterwarnings("ignore:Sending large graph")
    def test_the_default_fit_is_the_optimum_in_a_few_small_round_trips(self):
        X, y = sorted_by_target(*awkward(120_000, 12))
        table = as_table(chunked(X, uneven(len(X))), chunked(y, 7_001), None, Settings())
        model = fit(table, Settings())
        assert model.converged
        assert abs(excess(model.predict(X)[0], X, y)) <= 1e-10
        traffic = table.rows.workers.traffic
        assert len(traffic) <= 4
        assert sum(each.sent + each.received for each in traffic) < X.nbytes / 100

    @pytest.mark.usefixtures("small_deals")
    @pytest.mark.parametrize("method", ["minibatch", "sgd"])
    def test_stochastic_steps_converge_side_by_side_on_sorted_partitions(self, method):
        X, y = sorted_by_target(*awkward(40_000, 4))
        model = GDRegressor(method=method, random_state=0).fit(chunked(X, 10_000), chunked(y, 10_000))
        assert model.converged_
        assert excess(model.predict(X), X, y) <= 1e-4
        if method == "sgd":
            assert model.history_["updates"][0] == 10_000

    @pytest.mark.usefixtures("small_deals")
    def test_an_explicit_rate_is_not_misled_by_sorted_partitions(self):
        X, y = sorted_by_target(*tame(20_000, 3))
        model = GDRegressor(
            method="minibatch", learning_rate=lambda epoch: 0.3 / (1 + epoch), max_iter=4, tol=None
        )
        model.set_params(random_state=0).fit(chunked(X, 5_000), chunked(y, 5_000))
        assert excess(model.predict(X), X, y) <= 0.01

    def test_unshuffled_steps_are_exactly_the_textbooks(self):
        X, y = tame(45, 3)
        rate = InverseTime(0.05, decay=0.01, per="step")
        model = GDRegressor(
            learning_rate=rate, batch_size=8, shuffle=False, max_iter=2, tol=None, keep_path=True
        )
        model.fit(chunked(X, uneven(45)), y)
        np.testing.assert_allclose(model.path_, textbook(X, y, rate, 2, 8, per_step=True), atol=1e-12)

    @pytest.mark.parametrize("loss", [LOSSES[1], LOSSES[4]], ids=lambda loss: loss["loss"])
    def test_losses_with_penalties_weights_and_degrees(self, loss):
        X, y = tame(300, 2)
        w, settings = weights_for(y), {"degree": 2, "alpha": 0.01, "l1_ratio": 0.5, **loss}
        models = [GDRegressor(**settings).fit(x, y, chunked(w, 70)) for x in (X, chunked(X, 150))]
        here, there = (objective(m.predict(X), m.coef_, y, w, 0.01, 0.5, **loss) for m in models)
        assert there == pytest.approx(here, rel=1e-5 if loss["loss"] == "quantile" else 1e-10)

    def test_wide_sparse_sums_are_added_up_on_the_workers(self, monkeypatch):
        monkeypatch.setattr(cluster, "GATHERED_BYTES", 0)
        monkeypatch.setattr(cluster, "_FAN_IN", 2)
        X = sparse.random_array((300, 6_000), density=0.002, format="csr", rng=0)
        y = np.random.default_rng(0).normal(size=300)
        blocks = da.from_array(sparse.csr_matrix(X), chunks=(100, -1), asarray=False)
        here, there = (GDRegressor(alpha=0.1).fit(x, y) for x in (X, blocks))
        assert there.history_["loss"][-1] == pytest.approx(here.history_["loss"][-1], rel=1e-10)

    def test_threads_and_processes_give_the_same_bits(self):
        X, y = awkward(3_000, 4)
        there = GDRegressor().fit(chunked(X, 700), y)
        with dask.config.set(scheduler="threads"):
            assert np.array_equal(parameters(GDRegressor().fit(chunked(X, 700), y)), parameters(there))

    @pytest.mark.parametrize("settings", [{}, {"method": "sgd", "max_iter": 1, "tol": None}])
    def test_a_fit_leaves_nothing_on_the_workers(self, client, settings):
        X, y = awkward(400, 3)
        gc.collect()
        before = set(client.futures)
        gc.disable()
        try:
            GDRegressor(**settings).fit(chunked(X, 100) + 1, y)
            deadline = time.monotonic() + 5
            while set(client.futures) - before and time.monotonic() < deadline:
                time.sleep(0.01)
            assert set(client.futures) <= before
        finally:
            gc.enable()


@pytest.mark.usefixtures("anywhere")
class TestOnThreadsAndProcesses:
    def test_unknown_empty_and_differently_cut_chunks(self):
        X, y = awkward(500, 5)
        w, kept = weights_for(y), (np.arange(500) < 100) | (np.arange(500) % 3 == 0) & (np.arange(500) >= 300)
        lazy = da.from_array(X, chunks=(100, 2))[chunked(kept, 100)]
        model = GDRegressor().fit(lazy, chunked(y, 33)[chunked(kept, 33)], chunked(w[kept].astype(int), 9))
        assert abs(excess(model.predict(X[kept]), X[kept], y[kept], w[kept])) <= 1e-10
        np.testing.assert_allclose(model.predict(lazy).compute(), model.predict(X[kept]), rtol=1e-13)

    def test_a_folder_of_parquet_files_with_categories(self, tmp_path):
        frame = shops()
        dd.from_pandas(frame, 5).to_parquet(tmp_path)
        lazy = dd.read_parquet(tmp_path)
        lazy, frame = lazy[lazy.town != "Bern"], frame[frame.town != "Bern"]
        X, y, rows = lazy.drop(columns="rent"), lazy.rent, frame.drop(columns="rent")
        here, there = (GDRegressor(categorical=["zone"]).fit(*data) for data in ((rows, frame.rent), (X, y)))
        assert there.term_names_ == here.term_names_
        assert list(there.feature_names_in_) == list(rows)
        np.testing.assert_allclose(parameters(there), parameters(here), rtol=1e-9)
        assert there.score(X, y) == pytest.approx(here.score(rows, frame.rent), abs=1e-12)
        predictions = there.predict(X[list(rows)[::-1]]).compute()
        assert predictions.index.equals(frame.index)
        np.testing.assert_allclose(predictions, here.predict(rows), rtol=1e-10)

    def test_the_summary_is_the_one_in_memory(self):
        frame = shops()
        lazy = dd.from_pandas(frame, 4)
        model = GDRegressor().fit(lazy.drop(columns="rent"), lazy.rent)
        here, there = (summarize(model, f.drop(columns="rent"), f.rent).to_dict() for f in (frame, lazy))
        assert there["rows_used"] == 600
        assert there["rmse"] == pytest.approx(here["rmse"], rel=1e-10)
        for name, term in here["terms"].items():
            assert there["terms"][name]["std_error"] == pytest.approx(term["std_error"], rel=1e-8)

    @pytest.mark.parametrize("kind", ["arrays", "frames"])
    def test_costly_input_is_computed_once(self, tmp_path, kind):
        X, y = tame(200, 3)

        def costly(part, folder=str(tmp_path)):
            Path(folder, uuid.uuid4().hex).touch()
            return part

        if kind == "arrays":
            table = chunked(np.c_[X, y], 50).map_blocks(costly, meta=np.empty((0, 0)))
            data = table[:, :3], table[:, 3]
        else:
            frame = pd.DataFrame(X).add_prefix("x").assign(y=y)
            table = dd.from_pandas(frame, 4).map_partitions(costly, meta=frame[:0])
            data = table.drop(columns="y"), table.y
        GDRegressor(learning_rate=0.1, max_iter=3, tol=None).fit(*data, da.ones(200))
        assert len(list(tmp_path.iterdir())) == 4

    @pytest.mark.parametrize("where", ["X", "y", "weights"])
    def test_a_bad_number_gives_the_error_that_it_does_in_memory(self, where):
        X, y = tame(90, 3)
        w = np.ones(90)
        {"X": X[:, 1], "y": y, "weights": w}[where][[71, 85]] = np.nan
        lazy = of_unknown_size(X, 20), chunked(y, 33), chunked(w, 7)
        assert error_of(GDRegressor().fit, *lazy) == error_of(GDRegressor().fit, X, y, w)

    @pytest.mark.parametrize(
        ("column", "cell"), [("town", None), ("kind", None), ("area", "12O"), ("area", "")]
    )
    def test_a_bad_cell_in_a_frame_gives_the_error_that_it_does_in_memory(self, column, cell):
        frame = shops().astype({"area": "string", "town": "string"})
        X, y = frame.drop(columns="rent"), frame.rent
        model = GDRegressor().fit(X, y)
        X.loc[471, column] = cell
        for call in (GDRegressor().fit, model.score):
            assert error_of(call, dd.from_pandas(X, 4), y) == error_of(call, X, y)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda X, y: (X[:, 0], y),
        lambda X, y: (X[:0], y[:0]),
        lambda X, y: (X[:, :0], y),
        lambda X, y: (X * 1j, y),
        lambda X, y: (X, y[:-1]),
        lambda X, y: (X, y[:, None, None]),
        lambda X, y: (X, None),
        lambda X, y: (X, y, y[1:] ** 2),
        lambda X, y: (X, y, 0 * y),
    ],
)
def test_unusable_shapes_give_the_errors_that_they_do_in_memory(spoil):
    X, y = tame(40, 3)
    lazy = spoil(chunked(X, 15), chunked(y, 15))
    assert error_of(GDRegressor().fit, *lazy) == error_of(GDRegressor().fit, *spoil(X, y))


@pytest.mark.parametrize("dtype", [np.float32, np.int16, bool, object])
def test_other_types_and_codes_for_categories(dtype):
    X, y = tame(90, 3)
    X = (X * 4).round().astype(dtype)
    for settings in ({}, {"categorical": [1]}):
        here, there = (GDRegressor(**settings).fit(x, y, 2.0) for x in (X, chunked(X, 25)))
        np.testing.assert_allclose(parameters(there), parameters(here), atol=1e-12)


def test_a_series_is_not_a_table():
    frame = dd.from_pandas(shops(), 2)
    with pytest.raises(ValueError, match=r"pass X\.to_frame"):
        GDRegressor().fit(frame.area, frame.rent)


def test_dask_is_not_imported_for_other_input():
    fit_and_predict = "gradfit.GDRegressor().fit([[1], [2]], [1, 2]).predict([[3]])"
    script = f"import sys, gradfit; {fit_and_predict}; print('dask' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "False"


def test_predictions_are_lazy_and_keep_the_chunks():
    X, y = tame(90, 3)
    model = GDRegressor(degree=2).fit(X, np.c_[y, -y])
    lazy = model.predict(chunked(X, uneven(90)))
    assert lazy.chunks == (uneven(90), (2,))
    np.testing.assert_allclose(lazy.compute(), model.predict(X), rtol=1e-13)
    assert list(model.predict(dd.from_pandas(pd.DataFrame(X), 2)).compute()) == ["y0", "y1"]
    assert error_of(model.predict, chunked(X[:, :2], 40)) == error_of(model.predict, X[:, :2])
    X[71, 2] = np.inf
    assert error_of(model.predict(chunked(X, 20)).compute) == error_of(model.predict, X)
    assert (
        "In partition 3: Column 'x2' has infinity in row 11 "
        in error_of(model.predict(of_unknown_size(X, 20)).compute)[1]
    )


@pytest.mark.parametrize("targets", [1, 2])
def test_prediction_intervals_are_lazy_too(targets):
    X, y = tame(90, 3)
    model = GDRegressor().fit(X, y if targets == 1 else np.c_[y, y**2])
    expected = model.predict_interval(X, 0.9, 2.0)
    np.testing.assert_allclose(model.predict_interval(chunked(X, uneven(90)), 0.9, 2.0).compute(), expected)
    frame = model.predict_interval(dd.from_pandas(pd.DataFrame(X), 2), 0.9, 2.0).compute()
    assert list(frame) == (["low", "high"] if targets == 1 else ["y0_low", "y0_high", "y1_low", "y1_high"])
    np.testing.assert_allclose(frame, expected.reshape(90, -1))


def test_partial_fit_takes_collections():
    X, y = awkward(200, 3)
    model = GDRegressor().partial_fit(X[:50], y[:50]).partial_fit(chunked(X[50:], 40), y[50:])
    assert abs(excess(model.predict(X), X, y)) <= 1e-10


@pytest.mark.parametrize("partitions", [1, 2, 5, 11, 30])
def test_dealing_gives_every_block_its_share_of_every_partition(monkeypatch, partitions):
    monkeypatch.setattr(shuffle, "_MOST_OUTPUTS", 4)
    n = 2_000 * partitions
    rows = np.arange(float(n))
    blocks = [
        make_block(part[:, None], part[None], part, plain_basis(1)) for part in np.split(rows, partitions)
    ]
    dealt = shuffle.shuffled(local.Threads(1, 1), shuffle.as_it_is, [[[block]] for block in blocks], 0)
    assert partitions <= len(dealt) <= 3 * partitions
    assert np.array_equal(np.sort(np.concatenate([block.weight for block in dealt])), rows)
    for block in dealt:
        assert np.array_equal(block.x[:, 0], block.y[0])
        assert np.array_equal(block.weight, block.y[0])
        assert np.ptp(np.bincount(block.weight.astype(int) // 2_000, minlength=partitions)) <= 4


@pytest.mark.usefixtures("small_deals")
@pytest.mark.parametrize("method", ["auto", "minibatch"])
def test_a_worker_killed_in_mid_fit_changes_nothing(client, method):
    X, y = sorted_by_target(*awkward(4_000, 3))
    settings = {
        "method": method,
        "loss": "huber",
        "epsilon": 0.5,
        "max_iter": 3,
        "tol": None,
        "random_state": 0,
    }
    killed = []

    def kill_after_an_epoch(state):
        if state.epoch == 0:
            killed.append(kill_the_fullest(client))

    calm, shaken = (
        GDRegressor(**settings, callback=callback).fit(chunked(X, 1_000), chunked(y, 900))
        for callback in (None, kill_after_an_epoch)
    )
    assert killed[0] not in client.nthreads()
    assert np.array_equal(parameters(shaken), parameters(calm))
    assert np.array_equal(shaken.history_["loss"], calm.history_["loss"])


def test_a_worker_killed_after_a_frame_was_typed_changes_nothing(client):
    frame = dd.from_pandas(shops(), 4)
    table = as_table(frame.drop(columns="rent"), frame.rent, None, Settings())
    calm = fit(table, Settings())
    killed = kill_the_fullest(client)
    assert np.array_equal(fit(table, Settings()).raw, calm.raw)
    assert killed not in client.nthreads()
