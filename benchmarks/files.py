"""The command as a whole process, against scripts that read a file and fit it.

`rows` times start-up and a 400 MB CSV. `scaling` needs 8 GB of temporary disk space, and a minute or two.
"""

import importlib.util
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from benchmarks.harness import Row, YardstickRow

HOUSES = Path(__file__).parents[1] / "examples" / "houses.csv"
GRADFIT = [sys.executable, "-m", "gradfit"]
COLUMNS, ROWS_IN_100_MB = 20, 493_500
TRIES = 3
LARGE_FILE = 1e7  # bytes, from which pandas reads several times slower than Polars

# Data is made in a process of its own, since a child's peak memory starts at its parent's.
WRITE = f"""
import polars as pl
from benchmarks.harness import awkward
X, y = awkward({ROWS_IN_100_MB}, {COLUMNS})
table = pl.DataFrame({{f"x{{j}}": X[:, j] for j in range({COLUMNS})}} | {{"y": y}})
table = table.select(pl.all().round_sig_figs(7))
text = table.write_csv(include_header=False).encode()
with open(sys.argv[1], "wb") as file:
    file.write(",".join(table.columns).encode() + b"\\n")
    for _ in range(int(sys.argv[2])):
        file.write(text)
if sys.argv[3:]:
    features = [pl.format(f"x{{j}}:{{{{}}}}", f"x{{j}}") for j in range({COLUMNS})]
    lines = table.select(pl.concat_str("y", pl.lit("|"), *features, separator=" "))
    open(sys.argv[3], "w").write(lines.write_csv(include_header=False) * int(sys.argv[2]))
"""
READ = {
    "pandas": """
import pandas as pd
X = pd.read_csv(sys.argv[1])
y = X.pop(sys.argv[2])
X = pd.get_dummies(X, drop_first=True) if "district" in X else X
""",
    "Polars": """
import polars as pl
X = pl.read_csv(sys.argv[1])
y = X.drop_in_place(sys.argv[2]).to_numpy()
X = (X.to_dummies("district", drop_first=True) if "district" in X.columns else X).to_numpy()
""",
}
FIT = {
    "Ridge": """
from sklearn.linear_model import Ridge
print(Ridge(0).fit(X, y).score(X, y))
""",
    "scikit-learn-intelex": """
from sklearnex.linear_model import LinearRegression
print(LinearRegression().fit(X, y).score(X, y))
""",
}
# No library's estimator: it checks nothing, and gives no statistics and no model to save.
BARE_FIT = """
import numpy as np
sums = np.ones(len(X)) @ X
theta = np.linalg.solve(np.block([[len(X), sums], [sums[:, None], X.T @ X]]), np.r_[y.sum(), y @ X])
print(1 - np.var(y - X @ theta[1:]) / np.var(y))
"""
PREDICT = """
import json, polars as pl
intercept, *coef = json.load(open(sys.argv[1]))["coefficients"][0]
table = pl.read_csv(sys.argv[2])
table.with_columns(prediction=table.drop("y").to_numpy() @ coef + intercept).write_csv(sys.argv[3])
"""
VOWPAL_WABBIT = """
import vowpalwabbit
model = vowpalwabbit.Workspace(f"--quiet -d {sys.argv[1]}")
model.run_parser()
print(model.get_sum_loss() / model.get_weighted_examples())
"""


class Run(NamedTuple):
    seconds: float
    mebibytes: float
    output: str

    @property
    def r2(self):
        printed = json.loads(self.output)
        return printed["r2"] if isinstance(printed, dict) else printed


def is_installed(name):
    """Without importing it, which would add to every child's peak of memory."""
    if not (found := importlib.util.find_spec(name)):
        print(f"Skipped the peer {name}, which is not installed.", file=sys.stderr)
    return bool(found)


def script(code, *arguments):
    return [sys.executable, "-c", "import sys\n" + code, *map(str, arguments)]


def run(command, repeats=1):
    """The quickest of some runs, with its peak memory."""
    runs = []
    for _ in range(repeats):
        started = time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as child:
            output = child.stdout.read()
            _, status, usage = os.wait4(child.pid, 0)
        if status:
            raise RuntimeError(f"{command} failed")
        mebibytes = usage.ru_maxrss / (1 << (20 if sys.platform == "darwin" else 10))
        runs.append(Run(time.perf_counter() - started, mebibytes, output))
    return min(runs)


def fit(path, target, repeats=1):
    return run([*GRADFIT, "fit", str(path), "--target", target, "--json"], repeats)


def memory(ours, peer):
    return f"Memory {ours.mebibytes:,.0f}; {peer.mebibytes:,.0f} MiB"


def compared(job, ours, name, peer, floor=1.0, kind=Row):
    check = f"R² {ours.r2:.7f}; {peer.r2:.7f}. {memory(ours, peer)}"
    return kind(job, ours.seconds, name, peer.seconds, check, floor)


def against_scripts(job, path, target):
    fits = [name for name in FIT if name == "Ridge" or is_installed("sklearnex")]
    readers = READ if path.stat().st_size < LARGE_FILE else ["Polars"]
    peers = {
        f"{reader} + {name}": run(script(READ[reader] + FIT[name], path, target), TRIES)
        for reader in readers
        for name in fits
    }
    ours, name = fit(path, target, TRIES), min(peers, key=peers.get)
    yield compared(job, ours, name, peers[name])
    bare = run(script(READ["Polars"] + BARE_FIT, path, target), TRIES)
    yield compared(job, ours, "Polars + NumPy normal equations", bare)


def start_up():
    ours, nothing = run([*GRADFIT, "--help"], TRIES), run(script(""), TRIES)
    yield YardstickRow("`gradfit --help`", ours.seconds, "starting Python", nothing.seconds, "", 0)
    yield from against_scripts("`gradfit fit`, 300 rows", HOUSES, "price")


def large():
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "large.csv")
        run(script(WRITE, path, 4))
        yield from against_scripts(f"`gradfit fit`, {path.stat().st_size / 1e6:.0f} MB CSV", path, "y")


def predictions():
    with tempfile.TemporaryDirectory() as folder:
        path, model, ours, theirs = (Path(folder, n) for n in ("t.csv", "m.json", "1.csv", "2.csv"))
        run(script(WRITE, path, 1))
        run([*GRADFIT, "fit", path, "--target", "y", "-o", model])
        mine = run([*GRADFIT, "predict", model, path, "-o", ours], 2)
        peer = run(script(PREDICT, model, path, theirs), 2)
        last = [float(each.read_bytes()[-40:].split(b",")[-1]) for each in (ours, theirs)]
        check = f"last row {last[0]:.10g}; {last[1]:.10g}. {memory(mine, peer)}"
        yield Row("`gradfit predict`, 100 MB CSV", mine.seconds, "Polars + NumPy", peer.seconds, check)


def vowpal_wabbit():
    """Its one pass over the same numbers in its own format, which stops well short of the optimum."""
    for hundreds in (1, 4) if is_installed("vowpalwabbit") else ():
        with tempfile.TemporaryDirectory() as folder:
            path, wabbit = Path(folder, "table.csv"), Path(folder, "table.vw")
            run(script(WRITE, path, hundreds, wabbit))
            ours, peer = fit(path, "y", 2), run(script(VOWPAL_WABBIT, wabbit), 2)
        check = f"RMSE {json.loads(ours.output)['rmse']:.3g}; {float(peer.output) ** 0.5:.3g}"
        yield Row(f"`gradfit fit`, {hundreds}00 MB CSV", ours.seconds, "Vowpal Wabbit", peer.seconds, check)


def scaling():
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "huge.csv")
        run(script(WRITE, path, 4))
        small = fit(path, "y", 2)
        run(script(WRITE, path, 40))
        tenfold = small._replace(seconds=10 * small.seconds)
        yield compared(
            "`gradfit fit`, 4 GB CSV",
            fit(path, "y", 2),
            "ten times its own time on 400 MB",
            tenfold,
            0.9,
            YardstickRow,
        )


def rows():
    for section in (start_up, large, predictions, vowpal_wabbit):
        yield from section()
