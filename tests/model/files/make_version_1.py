"""Writes model files of format 1, with what the release that wrote them made of each.

Run it with gradfit 0.1.0 installed: `python make_version_1.py FOLDER [CASE …]`."""

import json
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

import gradfit

STEPS = {"max_iter": 3, "tol": None, "random_state": 1}
SETTINGS = {
    "plain": {},
    "huber": {"loss": "huber"},
    "quantile": {"loss": "quantile", "quantile": 0.8},
    "insensitive": {"loss": "epsilon_insensitive"},
    "squared-insensitive": {"loss": "squared_epsilon_insensitive"},
    "ridge": {"alpha": 0.1},
    "elastic-net": {"alpha": 0.1, "l1_ratio": 0.5},
    "positive": {"positive": True},
    "cubic": {"degree": 3},
    "no-intercept": {"degree": 2, "fit_intercept": False},
    "adam": {"learning_rate": 0.01, "optimizer": "adam", "batch_size": 7, **STEPS},
    "averaged": {"learning_rate": 0.01, "method": "sgd", "average": True, **STEPS},
    "momentum": {"learning_rate": 0.01, "optimizer": "momentum", **STEPS},
    "huber-targets": {"loss": "huber"},
    "wide": {"alpha": 0.1},
    "sparse": {"alpha": 0.1},
}
SHAPES = {"wide": (40, 100), "sparse": (600, 5000), "tall": (60_000, 200), "packed": (400, 70)}
CASES = [*SETTINGS, "collinear", "duplicate", "targets", "categories", "tall", "packed"]


def rows(case):
    """Return X, y and the weights. The first half of the rows is fitted, and the second learnt later."""
    rng, (n, d) = np.random.RandomState(0), SHAPES.get(case, (120, 3))
    X = rng.normal(size=(n, d)) + 1
    if case == "sparse":
        X *= rng.uniform(size=X.shape) < 0.01
    y = X[:, :3] @ [1, -2, 3] + rng.normal(size=n)
    if case in ("collinear", "duplicate"):
        X[:, 1] = X[:, 0] + (1e-8 if case == "collinear" else 0) * X[:, 1]
    if case == "categories":
        X = pd.DataFrame({"x": X[:, 0], "town": [*"abc"] * 40, "flag": X[:, 1] > 1})
    if "targets" in case:
        y = np.c_[y, np.sin(y)]
    return sparse.csr_array(X) if case == "sparse" else X, y, rng.uniform(0.5, 2, n)


def answers(model, case):
    """What a loaded model says of a few rows, before and after it learns the second half."""
    X, y, w = rows(case)
    half, found = len(y) // 2, {"predictions": model.predict(X[-5:]).tolist()}
    try:
        found["intervals"] = model.predict_interval(X[-5:], sample_weight=1.0).tolist()
    except gradfit.InputError:
        found["intervals"] = None
    found["later"] = model.partial_fit(X[half:], y[half:], w[half:]).predict(X[-5:]).tolist()
    return found


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    folder, expected = Path(sys.argv[1]), {}
    for case in sys.argv[2:] or CASES:
        X, y, w = rows(case)
        half, path = len(y) // 2, folder / f"version-1-{case}.json"
        gradfit.GDRegressor(**SETTINGS.get(case, {})).fit(X[:half], y[:half], w[:half]).save(path)
        expected[case] = answers(gradfit.load(path), case)
    (folder / "version-1-answers.json").write_text(json.dumps(expected) + "\n")
