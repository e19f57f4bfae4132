"""Peers that are written in R. They are timed inside R, so that starting it and handing it data are free."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.harness import Skipped

_PRELUDE = """
read_matrix <- function(name, rows, columns) {
    matrix(readBin(name, "double", rows * columns), rows, columns)
}

# Writes the best time of a call, after one that warms up, and then the predictions that its result makes.
contend <- function(file, call, predictions, tries) {
    invisible(gc())
    result <- suppressWarnings(call())
    seconds <- replicate(tries, {
        started <- Sys.time()
        suppressWarnings(call())
        as.double(Sys.time() - started, units = "secs")
    })
    writeBin(c(min(seconds), as.double(predictions(result))), file)
}
"""


def rscript(packages: list[str]) -> str:
    """The path of an Rscript that has these packages. Raises `Skipped` if there is none."""
    program = shutil.which(os.environ.get("RSCRIPT", "Rscript"))
    if program is None:
        raise Skipped("it needs R: put Rscript on PATH, or its path in the variable RSCRIPT")
    for package in packages:
        if subprocess.run([program, "-e", f"library({package})"], capture_output=True).returncode:
            raise Skipped(f"it needs R's package {package}")
    return program


def time_in_r(
    program: str,
    matrices: dict[str, np.ndarray],
    setup: str,
    calls: dict[str, str],
    predictions: str,
    tries: int,
) -> dict[str, tuple[float, np.ndarray]]:
    """The best time of each of the `calls`, and its predictions.

    R has each of the `matrices` under its name, and runs `setup` first. `predictions` is R code that makes
    them from a call's `result`. Neither of those is timed."""
    with tempfile.TemporaryDirectory() as folder:
        lines = [_PRELUDE]
        for name, values in matrices.items():
            matrix = values.reshape(len(values), -1)
            np.ascontiguousarray(matrix.T, dtype=float).tofile(Path(folder, name))
            lines.append(f'{name} <- read_matrix("{name}", {matrix.shape[0]}, {matrix.shape[1]})')
        lines.append(setup)
        for number, call in enumerate(calls.values()):
            lines.append(
                f'contend("{number}.out", function() {call}, function(result) {predictions}, {tries})'
            )
        Path(folder, "race.R").write_text("\n".join(lines), "utf-8")
        subprocess.run([program, "race.R"], cwd=folder, check=True, stdout=subprocess.DEVNULL)
        written = {name: np.fromfile(Path(folder, f"{number}.out")) for number, name in enumerate(calls)}
    return {name: (float(values[0]), values[1:]) for name, values in written.items()}
