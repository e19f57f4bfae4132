"""A new process compiles only what its calls need, and tells someone who is watching."""

import io
import json
import os
import subprocess
import sys
import threading
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from gradfit import GDRegressor
from gradfit.kernels import notice
from gradfit.problem.exact import exact_dots

RECORDING = """
import json, sys
import numpy as np, pandas as pd
from numba.core import event
from scipy import sparse
import gradfit
with event.install_recorder("numba:compile") as recorder:
{}
print(json.dumps([sorted({{each.data["dispatcher"].__name__ for _, each in recorder.buffer}}), result]))
"""


def in_a_new_process(tmp_path, *lines):
    """The functions that some lines compile when the cache is empty, and their `result`."""
    program = RECORDING.format("\n".join("    " + line for line in lines))
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    done = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)


def models_and_rows():
    rng = np.random.default_rng(0)
    X = rng.normal(5, 2, (3000, 4))
    y = X @ [1, 2, 3, 4] + rng.normal(size=3000)
    frame = pd.DataFrame({"size": X[:, 0], "shop": rng.integers(300, size=3000).astype(str).astype(object)})
    frame["shop"] = "shop " + frame["shop"]
    twins = np.c_[X[:, 0], X[:, 0] + 1e-7 * X[:, 1]]
    matrix = sparse.csr_array(X * (X > 6))
    return {
        "array": (GDRegressor().fit(X, y), X),
        "targets": (GDRegressor().fit(X, np.c_[y, -y]), X),
        "cubic": (GDRegressor(degree=3).fit(X, y), X),
        "collinear": (GDRegressor().fit(twins, y), twins),
        "levels": (GDRegressor().fit(frame, y), frame),
        "numbers": (
            GDRegressor().fit(pd.DataFrame(X, columns=list("abcd")), y),
            pd.DataFrame(X, columns=list("abcd")),
        ),
        "sparse": (GDRegressor(degree=2).fit(matrix, y), matrix),
    }


def test_a_few_rows_are_predicted_as_they_are_among_many():
    for model, X in models_and_rows().values():
        among_many = model.predict(X)
        np.testing.assert_allclose(model.predict(X[:5]), among_many[:5], rtol=1e-13)


def test_a_loaded_model_predicts_a_few_rows_without_compiling(tmp_path):
    expected, rows = [], []
    for name, (model, X) in models_and_rows().items():
        model.save(tmp_path / name)
        rows.append((str(tmp_path / name), X[:5]))
        expected.append(model.predict(X[:5]).tolist())
    pd.to_pickle(rows, tmp_path / "rows")
    compiled, predictions = in_a_new_process(
        tmp_path,
        f"rows = pd.read_pickle({str(tmp_path / 'rows')!r})",
        "result = [gradfit.load(path).predict(X).tolist() for path, X in rows]",
    )
    assert compiled == []
    assert predictions == expected


def test_plain_sgd_on_a_line_compiles_no_other_loop(tmp_path):
    compiled, _ = in_a_new_process(
        tmp_path,
        "model = gradfit.GDRegressor(method='sgd', learning_rate=0.1, tol=None)",
        "result = model.fit([[0.0], [1.0], [2.0]], [1.0, 2.0, 4.0]).intercept_",
    )
    assert "_single_short_rows" in compiled
    assert not {"_single_rows", "_batches", "update", "dense_pass", "row_dots"} & set(compiled)


def test_exact_dots_are_the_true_ones_rounded():
    rng = np.random.default_rng(0)
    rows, vector = rng.normal(size=(50, 6)) * 10.0 ** rng.integers(-8, 8, 6), rng.normal(size=6)
    rows[:, -1] = -rows[:, :-1] @ vector[:-1] / vector[-1]
    true = [sum(Fraction(a) * Fraction(b) for a, b in zip(row, vector, strict=True)) for row in rows]
    assert exact_dots(rows, vector) == [float(each) for each in true]


class Terminal(io.StringIO):
    def isatty(self):
        return True


class Cell(io.StringIO):
    __module__ = "ipykernel.iostream"


@pytest.mark.parametrize(
    ("out", "err", "compiling", "lines"),
    [
        (Terminal, Terminal, True, 1),
        (Cell, Cell, True, 1),
        (Terminal, Terminal, False, 0),
        (io.StringIO, Terminal, True, 0),
        (Terminal, io.StringIO, True, 0),
    ],
)
def test_a_long_compilation_is_announced_once_to_a_person(monkeypatch, out, err, compiling, lines):
    monkeypatch.setattr(sys, "stdout", out())
    monkeypatch.setattr(sys, "stderr", err())
    monkeypatch.setattr(notice, "_PATIENCE", 0.0)
    speaker = notice.Notice()
    for _ in range(2):
        with speaker.waiting(lambda: compiling):
            for thread in threading.enumerate():
                if isinstance(thread, threading.Timer) and not thread.interval:
                    thread.join()
    assert sys.stderr.getvalue().count("compiling") == lines
    assert not sys.stdout.getvalue()
