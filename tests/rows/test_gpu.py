"""The GPU's kernels: on a GPU where there is one, and otherwise in Triton's interpreter, on CPU tensors."""

import json
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import gradfit
from gradfit import GDRegressor
from gradfit.descent.textbook import step_rule
from gradfit.errors import InputError
from gradfit.inputs.lookup import as_table
from gradfit.kernels.loss import GRADIENT, VALUE
from gradfit.problem.basis import Basis
from gradfit.problem.loss import named_loss
from gradfit.problem.settings import Settings
from gradfit.problem.terms import make_terms
from gradfit.rows import sums
from gradfit.rows.block import Whitening
from gradfit.rows.holdout import RandomSplit, Share
from gradfit.rows.host import make_block
from gradfit.rows.optimizer_state import OptimizerState
from gradfit.rows.source import MemoryRows
from gradfit.schedules import Clock, InverseTime
from tests.reference import awkward, excess, least_squares, loss_of, slope_of, tame, textbook
from tests.rows.suite import LOSSES, SourceSuite, parameters, weights_for

torch = pytest.importorskip("torch", reason="the GPU's kernels need PyTorch")
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
ROOT = Path(__file__).parents[2]


def interpret_without_a_gpu(patch):
    if DEVICE == "cpu":
        patch.setenv("TRITON_INTERPRET", "1")


with pytest.MonkeyPatch.context() as importing:  # Triton reads the variable as each kernel is defined
    interpret_without_a_gpu(importing)
    pytest.importorskip("triton", reason="the GPU's kernels need Triton")
    from gradfit.inputs import gpu as gpu_tables
    from gradfit.rows import gpu


@pytest.fixture(autouse=True)
def interpreter(monkeypatch):
    interpret_without_a_gpu(monkeypatch)


@pytest.fixture
def leaving(monkeypatch):
    """The size of each tensor that becomes an array or a list. As on a GPU, NumPy cannot take one itself."""
    sizes = []

    def counted(convert):
        return lambda tensor: sizes.append(tensor.numel()) or convert(tensor)

    for name in "numpy", "tolist":
        monkeypatch.setattr(torch.Tensor, name, counted(getattr(torch.Tensor, name)))
    monkeypatch.setattr(torch.Tensor, "__array__", lambda *_, **__: pytest.fail("NumPy was given a tensor"))
    return sizes


def there(array, dtype=None):
    return None if array is None else torch.tensor(np.ascontiguousarray(array), dtype=dtype, device=DEVICE)


def on_gpu(**settings):
    return GDRegressor(device="cuda", random_state=0, **settings)


def python(*arguments, **variables):
    """What another process prints, without the interpreter unless it is asked for."""
    env = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"} | variables
    done = subprocess.run([sys.executable, *arguments], env=env, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


class TestFloat64Tensors(SourceSuite):
    settings = {"device": "cuda"}  # noqa: RUF012

    def store(self, X, y, w):
        return there(X), there(y), there(w)


class TestFloat32ByColumnInSmallTiles(SourceSuite):
    """The routes of large tables: many tiles and launches, cuBLAS, and the device's shuffle and factor."""

    settings = {"device": "cuda"}  # noqa: RUF012

    @pytest.fixture(autouse=True)
    def small_tiles(self, monkeypatch):
        limits = {"_TILE_CELLS": 700, "_CACHED_CELLS": 100, "_BATCH_CELLS": 100, "_HOST_ORDER": 0}
        for name, value in {**limits, "_HOST_FACTOR": 0, "FUSED_COLUMNS": 0}.items():
            monkeypatch.setattr(gpu, name, value)

    def as_stored(self, X):
        return X.astype(np.float32).astype(float)

    def store(self, X, y, w):
        return there(X.T, torch.float32).T, y, w


class TestKernels:
    @pytest.mark.parametrize("loss", LOSSES, ids=lambda loss: loss["loss"])
    @pytest.mark.parametrize(("n", "d"), [(1, 1), (900, 20), (70, 100), (9, 1000)])
    def test_one_pass_gives_the_loss_and_the_gradient(self, n, d, loss):
        rng = np.random.default_rng(d)
        X, Y, w = rng.normal(3, 1, (n, d)).astype(np.float32), rng.normal(size=(2, n)), rng.random(n)
        basis = Basis(make_terms(d), rng.normal(3, 0.1, d), np.exp2(rng.integers(-2, 3, d)))
        theta, A = rng.normal(size=(2, d + 1)) / d, np.c_[np.ones(n), (X - basis.centre) / basis.scale]
        formula = named_loss(loss["loss"], loss.get("epsilon"), loss.get("quantile"))
        sums = gpu.gpu_block(there(X), there(Y), there(w), basis).evaluate(theta, formula)
        r = theta @ A.T - Y
        np.testing.assert_allclose(sums[:, VALUE], loss_of(r, **loss) @ w, rtol=1e-12)
        np.testing.assert_allclose(sums[:, GRADIENT:], slope_of(r, **loss) * w @ A, rtol=1e-11, atol=1e-11)

    @pytest.mark.parametrize(("d", "degree"), [(5, 1), (70, 1), (3, 4)])
    def test_a_block_of_any_strides_gives_the_sums_of_the_cpus(self, d, degree):
        X, y = tame(90, d)
        w, origin = weights_for(y), np.array([0.7])
        basis = Basis(make_terms(d, degree), X.mean(0), np.full(d, 0.5))
        x = there(np.pad(X.repeat(2, 1).repeat(3, 0), 1, constant_values=np.nan))[1:-1:3, 1:-1:2]
        ours, cpu = gpu.gpu_block(x, there(y[None]), there(w), basis), make_block(X, y[None], w, basis)
        theta = np.cos(np.arange(basis.size))[None] / d
        for ask in (
            lambda block: block.evaluate(theta, named_loss("quantile", 0, 0.3).smoothed(0.5)),
            lambda block: block.gram(origin),
            lambda block: np.hstack([block.term_moments(), sums.target_moments(block, origin)]),
            lambda block: np.hstack(block.ranges()),
            lambda block: sums.residual_histogram(block, theta, 0.5),
            lambda block: [
                block.for_steps().longest_row(),
                sums.target_squares(block),
                *sums.size_of(block)[:3],
            ],
            lambda block: sums.where(
                rest := sums.where(block, ~Share(0.3, 5)(block)), RandomSplit(2, 7).parts(rest) == 0
            ).gram(origin),
        ):
            np.testing.assert_allclose(ask(ours), ask(cpu), rtol=1e-11, atol=1e-12)

    def test_a_sample_that_misses_a_rare_column_still_leads_to_the_optimum(self, monkeypatch):
        X, y = awkward(1200, 3)
        w = weights_for(y)
        monkeypatch.setattr("gradfit.descent.geometry.sample_stride", lambda rows: 4)
        for X_ in X, np.c_[X, np.arange(1200) == np.flatnonzero(w)[17]]:
            model = on_gpu().fit(there(X_), y, w)
            assert model.n_iter_ > 1
            assert abs(excess(model.predict(X_), X_, y, w)) <= 1e-10

    def test_a_wide_preconditioner_is_built_on_the_device_unless_columns_are_collinear(self, monkeypatch):
        monkeypatch.setattr(gpu, "_HOST_FACTOR", 4)
        X, y = awkward(100, 6)
        with monkeypatch.context() as patch:
            patch.setattr("scipy.linalg.lapack", None)
            assert abs(excess((model := on_gpu().fit(X, y)).intercept_ + X @ model.coef_, X, y)) <= 1e-10
        for gap in 0, 1e-6:
            A = np.c_[X, X[:, 0] * (1 + gap * np.cos(y))]
            model = on_gpu().fit(A, y)
            assert model.model_.statistics.hessian.weak.pivots.size == 1  # which only the host's factor finds
            assert excess(model.predict(A), A, y) <= 1e-8

    def test_a_table_with_too_many_terms_for_a_matrix(self, monkeypatch):
        monkeypatch.setattr("gradfit.linalg.structure.MATRIX_TERMS", 0)
        X, y = tame(130, 4)
        for method, reach in ("auto", 1e-10), ("minibatch", 1e-3):
            assert excess(on_gpu(method=method).fit(X, y).predict(X), X, y) <= reach


class TestSteps:
    @pytest.mark.parametrize(("d", "batch"), [(100, 75), (4, 300), (31, 1)])
    def test_every_update_is_the_textbooks_across_tiles_and_launches(self, d, batch, monkeypatch):
        monkeypatch.setattr(gpu, "_LAUNCH_STEPS", 2)
        X, y = tame(3 * batch + 2, d)
        rate = InverseTime(0.3, 0.1, per="step")
        steps = {"batch_size": batch, "learning_rate": rate, "shuffle": False, "max_iter": 2, "tol": None}
        path = on_gpu(keep_path=True, **steps).fit(there(X), there(y)).path_
        expected = textbook(X, y, lambda step: 0.3 / (1 + 0.1 * step), 2, batch, per_step=True)
        np.testing.assert_allclose(path, expected, rtol=0, atol=1e-12)

    @pytest.mark.parametrize(
        "settings",
        [
            {"optimizer": "momentum", "alpha": 0.05, "l1_ratio": 0.5},
            {"optimizer": "nesterov", "average": 30},
            {"optimizer": "adagrad", "fit_intercept": False},
            {"optimizer": "rmsprop", "positive": True},
            {"optimizer": "adam", "average": True, "alpha": 0.05, "l1_ratio": 0.5, "degree": 2},
        ],
        ids=lambda settings: settings["optimizer"],
    )
    def test_optimizers_take_the_shuffled_steps_of_the_cpu(self, settings):
        X, y = tame(45, 3)
        steps = {"batch_size": 10, "learning_rate": 0.03, "max_iter": 3, "tol": None, **settings}
        expected = GDRegressor(random_state=0, **steps).fit(X, y, weights_for(y))
        model = on_gpu(**steps).fit(X, y, weights_for(y))
        np.testing.assert_allclose(parameters(model), parameters(expected), rtol=0, atol=1e-9)

    @pytest.mark.parametrize("optimizer", ["plain", "nesterov", "rmsprop", "adam"])
    @pytest.mark.parametrize("tuned", [False, True])
    def test_a_whitened_walk_ends_in_the_cpus_state(self, optimizer, tuned):
        rng, (X, y) = np.random.default_rng(0), tame(45, 3)
        w, basis = weights_for(y), Basis.identity(make_terms(3))
        matrix, theta, penalties = rng.normal(size=(4, 4)), rng.normal(size=(1, 4)), rng.random((4, 5)) / 20
        settings = Settings.checked(optimizer=optimizer, fit_intercept=False, average=25)
        rule, ends = step_rule(settings, 10, w.mean())._replace(tuned=tuned), []
        for rows in (
            gpu.GpuRows(gpu.gpu_block(there(X), there(y[None]), there(w), basis), list),
            MemoryRows(make_block(X, y[None], w, basis), list),
        ):
            walk = OptimizerState(np.zeros(5), named_loss("huber", 0.8, 0), rule, Clock(0.05), 7)
            walk.penalise(*penalties * np.outer([1, 1, -3, 1], [0, 1, 1, 1, 1]))
            for _ in range(2):
                rows.for_steps(Whitening(theta, matrix)).epoch(walk)
            ends.append(np.r_[walk.vectors.ravel(), walk.counters])
        np.testing.assert_allclose(*ends, rtol=0, atol=1e-12)

    def test_an_epoch_is_one_launch(self, monkeypatch):
        launches, take_steps = [], gpu.take_steps
        monkeypatch.setattr(gpu, "take_steps", lambda *given: launches.append(take_steps(*given)))
        model = on_gpu(method="sgd", learning_rate=0.01, max_iter=2, tol=None).fit(*tame(50))
        assert (len(launches), model.history_["updates"][-1]) == (2, 100)

    def test_the_devices_shuffle_takes_each_row_once_in_an_order_that_the_seed_repeats(self, monkeypatch):
        monkeypatch.setattr(gpu, "_HOST_ORDER", 0)
        steps = {
            "method": "sgd",
            "learning_rate": 0.5,
            "fit_intercept": False,
            "keep_path": True,
            "tol": None,
        }
        paths = [on_gpu(max_iter=2, **steps).fit(np.eye(12), np.ones(12)).path_ for _ in range(2)]
        first, second = np.diff(paths[0][:, 1:], axis=0, prepend=0).argmax(1).reshape(2, 12).tolist()
        assert sorted(first) == sorted(second) == list(range(12))
        assert first != second
        np.testing.assert_array_equal(*paths)

    @pytest.mark.parametrize("settings", [{}, {"learning_rate": 0.05, "optimizer": "adam", "shuffle": False}])
    def test_partial_fit_learns_as_on_the_cpu(self, settings):
        X, y = tame(90, 3)
        model, expected = on_gpu(**settings), GDRegressor(random_state=0, **settings)
        for rows in np.split(np.arange(90), [1, 40]):
            model.partial_fit(there(X[rows]), there(y[rows]))
            expected.partial_fit(X[rows], y[rows])
        np.testing.assert_allclose(parameters(model), parameters(expected), atol=1e-9)


class TestWhereDataGoes:
    @pytest.mark.parametrize(
        "settings", [{}, {"loss": "huber"}, {"method": "minibatch", "early_stopping": True, "max_iter": 8}]
    )
    @pytest.mark.filterwarnings("ignore::gradfit.ConvergenceWarning")
    def test_nothing_as_long_as_the_table_leaves_the_device(self, settings, leaving):
        X, y = tame(700, 2)
        given = there(X), there(y), there(weights_for(y))
        originals = [tensor.clone() for tensor in given]
        model = on_gpu(**settings).fit(*given)
        assert model.score(*given) > 0.5
        assert model.predict(given[0]).device == given[0].device
        assert max(leaving) < 500  # the largest is a histogram of the residuals
        assert all(map(torch.equal, given, originals))

    def test_a_tensor_is_read_in_place(self):
        x = there(tame()[0], torch.float32).requires_grad_()
        table = as_table(x, tame()[1], None, on_gpu()._settings())
        assert table.rows.on_gpu
        assert table.rows.block.x.data_ptr() == x.data_ptr()

    @pytest.mark.parametrize("dtype", [torch.bool, torch.int32, torch.float16, torch.bfloat16])
    def test_other_types_of_number(self, dtype):
        X, y = tame(50, 3)
        x = there(np.floor(3 * X + 1), dtype)
        predictions = on_gpu().fit(x, there(y[:, None])).predict(x)
        assert (predictions.shape, predictions.dtype) == ((50, 1), torch.float64)
        np.testing.assert_allclose(predictions.cpu()[:, 0], least_squares(x.cpu().double().numpy(), y))

    def test_another_librarys_array_comes_in_and_goes_out_by_dlpack(self, monkeypatch):
        class Array:
            def __init__(self, tensor):
                self.tensor, self.__dlpack__ = tensor, tensor.__dlpack__

            def __dlpack_device__(self):
                return self.tensor.__dlpack_device__()

            def __array_namespace__(self):
                return type("Library", (), {"from_dlpack": Array})

        monkeypatch.setattr("gradfit.inputs.devices._DLPACK_GPUS", (1, 2))  # the interpreter's GPU is the CPU
        X, y = tame()
        predictions = GDRegressor().fit(Array(there(X)), Array(there(y))).predict(Array(there(X)))
        np.testing.assert_allclose(predictions.tensor.cpu(), least_squares(X, y))

    def test_frames_and_streamed_files_are_sent_a_piece_at_a_time(self, tmp_path, monkeypatch):
        X, y = tame(120, 2)
        frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "kind": ["p", "q", "r"] * 40})
        w, passes, sums = weights_for(y) + 1, [], gpu.loss_sums
        frame.assign(y=y, w=w).to_csv(tmp_path / "table.csv", index=False)
        expected = parameters(GDRegressor().fit(frame, y, w))
        monkeypatch.setattr(gpu, "loss_sums", lambda *given: passes.append(1) or sums(*given))
        monkeypatch.setattr(gpu_tables, "_SENT_CELLS", 70)
        monkeypatch.setattr("gradfit.inputs.scanned.IN_MEMORY_BYTES", 0)
        monkeypatch.setattr("gradfit.rows.stream.BLOCK_CELLS", 200)
        for given in (frame, y, w), (gradfit.scan(tmp_path / "table.csv"), "y", "w"):
            np.testing.assert_allclose(parameters(on_gpu().fit(*given)), expected, atol=1e-12)
            assert passes.pop()
            passes.clear()

    def test_gaps_are_filled_there_for_predictions_but_not_for_a_fit(self):
        X, y = tame(60, 3)
        X[::4, 1] = np.nan
        model = on_gpu(missing="fill").fit(X, y)
        X[::5, 2] = np.nan
        x = there(X, torch.float32)
        np.testing.assert_allclose(model.predict(x).cpu(), model.predict(X.astype(np.float32)), rtol=1e-12)
        with pytest.raises(InputError, match="missing='fill' does not take data on the GPU"):
            model.fit(x, y)

    def test_a_model_needs_neither_a_gpu_nor_pytorch_afterwards(self, tmp_path):
        X, y = tame()
        models = [on_gpu().fit(there(X), y), on_gpu(loss="huber").fit(there(X), y)]
        models.append(on_gpu(learning_rate=0.1).partial_fit(there(X), y))
        expected = [model.predict(there(X)).cpu().numpy() for model in models]
        (tmp_path / "models").write_bytes(pickle.dumps((models, X, y, expected)))
        models[0].save(tmp_path / "model.json")
        script = f"""
import pickle, sys, gradfit, numpy as np
models, X, y, expected = pickle.load(open({str(tmp_path / "models")!r}, "rb"))
np.testing.assert_allclose([model.predict(X) for model in models], expected, atol=1e-12)
np.testing.assert_allclose(gradfit.load({str(tmp_path / "model.json")!r}).predict(X), expected[0], atol=1e-12)
print(models[0].score(X, y) > 0.5, "torch" in sys.modules)
"""
        assert python("-c", script) == "True False\n"

    def test_it_runs_without_the_file_readers(self):
        script = """
import sys
readers = ["duckdb", "pyarrow", "charset_normalizer", "python_calamine", "pandas", "polars"]
sys.modules.update(dict.fromkeys(readers))
import gradfit
print(gradfit.GDRegressor(device="cuda").fit([[1], [2], [3]], [5, 7, 9]).coef_.round(9))
"""
        assert python("-c", script, TRITON_INTERPRET=str(int(DEVICE == "cpu"))) == "[2.]\n"

    def test_a_formula_is_fitted_from_the_host_and_an_offset_from_either_side(self):
        rng = np.random.default_rng(0)
        frame = pd.DataFrame(rng.uniform(1, 2, (200, 3)), columns=["y", "x", "size"])
        frame["day"] = pd.date_range("2020-01-01", periods=200)
        formula = "log(y) ~ spline(x, 3) + weekday(day) + offset(size)"
        model = on_gpu(formula=formula).fit(frame)
        np.testing.assert_allclose(model.coef_, GDRegressor(formula=formula).fit(frame).coef_, atol=1e-8)
        formulas = [formula, "y ~ spline(day, 3)"]
        ours, cpus = (gradfit.compare(frame, formulas=formulas, device=each) for each in ("cuda", "cpu"))
        np.testing.assert_allclose(
            *([run.held_out_error for run in each] for each in (ours, cpus)), rtol=1e-7
        )
        X, y, offset = (torch.tensor(frame[name].to_numpy(), device=DEVICE) for name in (["x"], "y", "size"))
        with pytest.raises(InputError, match="Pass a frame from the host"):
            model.predict(X)
        expected = GDRegressor().fit(frame[["x"]], frame.y - frame["size"]).predict(frame) + frame["size"]
        for given in (offset, frame["size"]):
            found = on_gpu().fit(X, y, offset=given).predict(X, offset=given)
            np.testing.assert_allclose(found.cpu(), expected)


class TestStatistics:
    @pytest.mark.parametrize("robust", [False, "HC3"])
    def test_summarize_gives_the_cpus_figures(self, robust, leaving):
        X, y = awkward(700, 3)
        given = X, y, weights_for(y)
        expected = gradfit.summarize(GDRegressor().fit(*given), *given, robust=robust).to_dict()
        given = [*map(there, given)]
        found = gradfit.summarize(on_gpu().fit(*given), *given, robust=robust).to_dict()
        for key in "r2", "rmse", "mae", "autocorrelation", "rows_used":
            assert found[key] == pytest.approx(expected[key], rel=1e-8)
        for name, term in expected["terms"].items():
            assert found["terms"][name]["std_error"] == pytest.approx(term["std_error"], rel=1e-8)
        assert max(leaving) < 100

    def test_clusters_lags_and_influential_rows_are_the_cpus(self):
        X, y = awkward(300, 2)
        given, groups = (X, y, weights_for(y)), np.arange(300) % 25
        here, model = GDRegressor().fit(*given), on_gpu().fit(*map(there, given))
        for ours, theirs in ({"cluster": there(groups)}, {"cluster": groups}), ({"hac": 3}, {"hac": 3}):
            found = gradfit.summarize(model, *map(there, given), **ours)
            expected = gradfit.summarize(here, *given, **theirs)
            assert (found.f, found.aic) == pytest.approx((expected.f, expected.aic), rel=1e-8)
            assert [row.row for row in found.influential_rows] == [
                row.row for row in expected.influential_rows
            ]
        with pytest.raises(InputError, match="Pass its labels as an array"):
            gradfit.summarize(model, *map(there, given), cluster=0)

    def test_prediction_intervals_stay_on_the_device(self, leaving):
        X, y = tame(200, 2)
        Y, w = np.c_[y, y**2], weights_for(y) + 1
        bounds = on_gpu().fit(there(X), Y).predict_interval(there(X), 0.9, there(w))
        assert (bounds.device.type, max(leaving) < 100) == (DEVICE, True)
        np.testing.assert_allclose(bounds.cpu().numpy(), GDRegressor().fit(X, Y).predict_interval(X, 0.9, w))


class TestRefusals:
    X, y = tame(20, 2)

    @pytest.mark.parametrize(
        ("change", "message"),
        [
            ({"X": sparse.csr_array(X)}, "GPU does not take sparse data"),
            ({"X": there(X).to_sparse()}, "X is a sparse"),
            ({"X": there(X * 1j)}, "Complex data"),
            ({"X": there(y)}, "X must be 2-D"),
            ({"X": there(X[:0])}, "X has 0 sample"),
            ({"y": there(y[1:])}, "X has 20 rows and y has 19"),
            ({"y": there(np.where(np.arange(20) == 3, np.nan, y))}, "'y' has NaN in row 3 "),
            ({"sample_weight": there(np.arange(5.0, -15, -1))}, "sample_weight is -1.0 in row 6 "),
            ({"sample_weight": there(np.zeros(20))}, "Every sample weight is zero"),
            ({"sample_weight": there(X)}, "one number for each of the 20 rows"),
        ],
    )
    def test_bad_input_is_named(self, change, message):
        with pytest.raises(InputError, match=message):
            on_gpu().fit(**{"X": there(self.X), "y": there(self.y), **change})

    @pytest.mark.parametrize(
        ("settings", "message"),
        [
            ({"categorical": [0]}, "Categories cannot be read from data on the GPU"),
            ({"degree": 200}, "up to 16,384 terms, and this model has 20,300"),
            ({"device": "cuda:99"}, "no device 'cuda:99'"),
        ],
    )
    def test_settings_that_it_does_not_support(self, settings, message):
        with pytest.raises(InputError, match=message):
            GDRegressor(**{"device": "cuda", **settings}).fit(there(self.X), self.y)

    def test_dask_collections(self):
        array = pytest.importorskip("dask.array")
        with pytest.raises(InputError, match="GPU does not take Dask"):
            on_gpu().fit(array.from_array(self.X), array.from_array(self.y))

    def test_predict_names_a_bad_cell_and_a_wrong_width(self):
        model, x = on_gpu().fit(self.X, self.y), there(self.X)
        x[4, 1] = np.inf
        with pytest.raises(InputError, match="'x1' has infinity in row 4 "):
            model.predict(x)
        with pytest.raises(InputError, match="X has 1 features"):
            model.predict(x[:, :1])

    @pytest.mark.parametrize(("owner", "name"), [(torch, "empty"), (gpu, "loss_sums")])
    def test_data_too_large_for_the_device(self, owner, name, monkeypatch):
        def full(*_, **__):
            raise torch.OutOfMemoryError

        monkeypatch.setattr(owner, name, full)
        with pytest.raises(InputError, match=r"do not fit in the GPU's free memory.*device='cpu'"):
            on_gpu().fit(self.X, self.y)

    def test_no_gpu_is_an_error_and_not_a_fit_on_the_cpu(self, monkeypatch):
        monkeypatch.delenv("TRITON_INTERPRET", raising=False)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
        for learn in on_gpu().fit, on_gpu().partial_fit:
            for X in self.X, torch.tensor(self.X):
                with pytest.raises(InputError, match="There is no CUDA device"):
                    learn(X, self.y)

    def test_no_triton_names_the_extra(self, monkeypatch):
        monkeypatch.setitem(sys.modules, "triton", None)
        with pytest.raises(InputError, match=r"needs Triton.*gradfit\[gpu\]"):
            on_gpu().fit(self.X, self.y)


def test_every_kernel_compiles_for_an_h100_without_spilling_registers():
    kernels = [json.loads(line) for line in python("-m", "tests.rows.gpu_compile").splitlines()]
    assert {each["kernel"] for each in kernels} == {"pass_kernel", "design_kernel", "steps_kernel"}
    assert [each for each in kernels if each["spilled"]] == []
    assert max(each["shared"] for each in kernels) <= 99 * 1024  # the least that any GPU since 2020 has
