"""Threads, forks, signals and installations that are less than ideal."""

import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from joblib import Parallel, delayed
from threadpoolctl import threadpool_info

import gradfit
from gradfit import GDRegressor
from tests.reference import awkward

JOBS = [{}, {"loss": "huber"}, {"method": "minibatch"}, {"alpha": 0.1, "l1_ratio": 1}]
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")


def coefficients(given):
    return GDRegressor(random_state=0, n_jobs=2, **given).fit(*awkward(20_000, 70)).coef_


def test_fits_on_several_threads_at_once():
    expected, blas_threads = (
        list(map(coefficients, JOBS)),
        [pool["num_threads"] for pool in threadpool_info()],
    )
    with ThreadPoolExecutor(6) as pool:
        np.testing.assert_allclose(list(pool.map(coefficients, JOBS * 3)), expected * 3, rtol=1e-9)
    assert [pool["num_threads"] for pool in threadpool_info()] == blas_threads


@posix_only
@pytest.mark.filterwarnings("ignore:.*fork")
def test_fits_after_a_fork_from_a_process_whose_threads_have_run():
    expected = list(map(coefficients, JOBS))
    with multiprocessing.get_context("fork").Pool(2) as pool:
        np.testing.assert_allclose(pool.map_async(coefficients, JOBS).get(120), expected, rtol=1e-9)


def test_fits_in_joblibs_workers_on_its_read_only_memory_maps():
    X, y = awkward(30_000, 8)
    models = Parallel(2)(delayed(GDRegressor(random_state=0, **given).fit)(X, y) for given in JOBS)
    for given, model in zip(JOBS, models, strict=True):
        np.testing.assert_allclose(
            model.coef_, GDRegressor(random_state=0, **given).fit(X, y).coef_, rtol=1e-9
        )


@posix_only
@pytest.mark.parametrize("rows", [100, 1_000_000])
def test_ctrl_c_stops_an_endless_fit(rows):
    script = f"""
import signal, numpy as np, gradfit
signal.signal(signal.SIGINT, signal.default_int_handler)
X = np.random.default_rng(0).random(({rows}, 5))
model = gradfit.GDRegressor(method="sgd", learning_rate=0.01, tol=None, max_iter=1).fit(X, X[:, 0])
before = model.coef_
try:
    print("ready", flush=True)
    model.set_params(max_iter=10**9).fit(X, X[:, 1])
except KeyboardInterrupt:
    print("intact" if (model.coef_ == before).all() else "changed")
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout.readline() == "ready\n"
            time.sleep(0.3)
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=60)[0] == "intact\n"
        finally:
            process.kill()


def run_copy(tmp_path, script, **environment):
    """Run a script on a copy of the package that has no compiled kernels, and no place to keep any."""
    copy = tmp_path / "gradfit"
    shutil.copytree(Path(gradfit.__file__).parent, copy, ignore=shutil.ignore_patterns("__pycache__"))
    for folder in [copy, *(path for path in copy.rglob("*") if path.is_dir())]:
        (folder / "__pycache__").touch()  # a file in the way stops even root
    (nowhere := tmp_path / "file").touch()
    inherited = {key: value for key, value in os.environ.items() if key != "NUMBA_CACHE_DIR"}
    homeless = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "LOCALAPPDATA"), str(nowhere / "home"))
    variables = {**inherited, **homeless, "PYTHONPATH": str(tmp_path), **environment}
    return subprocess.run(
        [sys.executable, "-c", script], env=variables, capture_output=True, text=True, check=False
    )


def test_the_kernels_for_narrow_registers_give_numpys_sums(tmp_path):
    script = """
import numpy as np
from gradfit.kernels.simd import WIDE_REGISTERS
from gradfit.problem.basis import plain_basis
from gradfit.rows.host import make_block
assert not WIDE_REGISTERS
rng = np.random.default_rng(0)
for n, d in (5, 3), (301, 11), (700, 37):
    X, y, w, matrix = rng.normal(size=(n, d)), rng.normal(size=n), rng.random(n), rng.normal(size=(d + 1, 6))
    block, A = make_block(X, y[None], w, plain_basis(d), None), np.c_[np.ones(n), X, y]
    np.testing.assert_allclose(block.gram(np.zeros(1)), A.T * w @ A, atol=1e-12)
    np.testing.assert_allclose(block.squared_lengths(matrix), np.square(A[:, :-1] @ matrix).sum(1))
"""
    result = run_copy(tmp_path, script, NUMBA_CPU_NAME="generic", NUMBA_CPU_FEATURES="")
    assert (result.returncode, result.stderr) == (0, "")


def test_a_read_only_installation_without_a_home_folder_on_a_plain_processor(tmp_path):
    script = f"""
import numpy as np, gradfit
assert gradfit.__file__.startswith({str(tmp_path)!r})
X = np.random.default_rng(0).random((300, 11))
model = gradfit.GDRegressor().fit(X, X @ np.arange(11))
print(abs(model.predict(np.eye(11)) - np.arange(11)).max() < 1e-13)
"""
    result = run_copy(tmp_path, script, NUMBA_CPU_NAME="generic", NUMBA_CPU_FEATURES="")
    assert (result.stdout, result.stderr) == ("True\n", "")
