"""`compare` against the same work in scikit-learn, `minimize` against SciPy, and what a report adds."""

import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import optimize
from sklearn.linear_model import Ridge, SGDRegressor
from sklearn.model_selection import KFold, ShuffleSplit, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures

import gradfit
from benchmarks.harness import Race, YardstickRow, awkward, independent

DEGREES = [1, 2, 3, 5, 10]
RATES = [1e-5, 1e-4, 1e-3]
NEAR, GRADIENT_TOLS = 1e-7, [1e-5, 1e-6, 1e-7, 1e-8]  # of a minimum; and SciPy's settings, from its default
REPORT_SECONDS, REPORT_BYTES = 3.0, 2e6


def degrees(n):
    rng = np.random.default_rng(0)
    x = rng.uniform(-3, 3, (n, 1))
    y = 0.5 * x[:, 0] ** 2 + x[:, 0] + rng.standard_normal(n)
    folds = (
        KFold(5, shuffle=True, random_state=0)
        if n < 50_000
        else ShuffleSplit(1, test_size=0.2, random_state=0)
    )

    def peer():
        errors = []
        for degree in DEGREES:
            model = make_pipeline(PolynomialFeatures(degree, include_bias=False), Ridge(0, copy_X=False))
            errors.append(-cross_val_score(model, x, y, cv=folds, scoring="neg_mean_squared_error").mean())
            model.fit(x, y).score(x, y)
        return np.sqrt(min(errors))

    return Race(
        f"compare 5 degrees, {n:,} rows",
        lambda: gradfit.compare(x, y, degrees=DEGREES).best.held_out_error,
        {"cross_val_score + Ridge": peer},
        float,
        label="held-out RMSE",
        margin=0.03,  # since the folds differ
    )


def rates(n, d, epochs=10):
    X, y = independent(n, d)

    def peer():
        lowest = np.mean((Ridge(0).fit(X, y).predict(X) - y) ** 2)
        same = {
            "learning_rate": "constant",
            "penalty": None,
            "max_iter": epochs,
            "tol": None,
            "random_state": 0,
        }
        fits = [SGDRegressor(eta0=rate, **same).fit(X, y) for rate in RATES]
        return min(np.mean((each.predict(X) - y) ** 2) for each in fits) / lowest - 1

    return Race(
        f"compare 3 rates of SGD, {n:,} × {d}",
        lambda: gradfit.compare(X, y, method="sgd", rates=RATES, max_iter=epochs, tol=None).best.excess,
        {"SGDRegressor + Ridge": peer},
        float,
        margin=RATES[0] * d,  # twice the excess loss that the least rate leaves
    )


def minimum(job, f, x0, grad, answer):
    def distance(result):
        return abs(result.x - answer).max()

    def scipy(method):
        """With the loosest tolerance that comes near. Its numerical gradient is too rough for any to."""
        for gtol in GRADIENT_TOLS if grad else GRADIENT_TOLS[:1]:
            options = {"gtol": gtol} | ({"ftol": 0} if method == "L-BFGS-B" else {})
            call = partial(optimize.minimize, f, x0, jac=grad, method=method, options=options)
            if distance(call()) <= NEAR:
                break
        return call

    methods = ["L-BFGS-B", "BFGS"] if len(x0) <= 100 else ["L-BFGS-B"]
    return Race(
        f"minimize {job}",
        lambda: gradfit.minimize(f, x0, grad),
        {f"SciPy {method}": scipy(method) for method in methods},
        distance,
        label="distance",
        margin=NEAR,
    )


def rosenbrock(x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def report(command, file):
    """The peer is the time that a report may add."""

    def seconds(*more):
        code = "from gradfit.cli import main; main()"
        started = time.perf_counter()
        subprocess.run(
            [sys.executable, "-c", code, command, file, "-t", "y", *more], check=True, capture_output=True
        )
        return time.perf_counter() - started

    page = file.with_suffix(".html")
    added = min(seconds("--report", page) for _ in range(2)) - min(seconds() for _ in range(2))
    size = page.stat().st_size
    assert size < REPORT_BYTES
    job = f"what --report adds to {command}, 1,000,000 × 10"
    return YardstickRow(job, added, "the limit", REPORT_SECONDS, f"{size / 1e3:.0f} kB; 2,000 kB")


def rows():
    stiffness = np.geomspace(1, 100, 10_000)
    races = [
        degrees(300),
        degrees(200_000),
        rates(100_000, 20),
        minimum("Rosenbrock, no gradient", rosenbrock, [-1.2, 1], None, 1),
        minimum("Rosenbrock", rosenbrock, [-1.2, 1], optimize.rosen_der, 1),
        minimum("Rosenbrock in 20 variables, no gradient", rosenbrock, np.zeros(20), None, 1),
        minimum("Rosenbrock in 100 variables", rosenbrock, np.zeros(100), optimize.rosen_der, 1),
        minimum(
            "a quadratic in 10,000 variables",
            lambda x: np.sum(stiffness * (x - 1) ** 2) / 2,
            0 * stiffness,
            lambda x: stiffness * (x - 1),
            1,
        ),
    ]
    for race in races:
        yield race.run()
    X, y = awkward(1_000_000, 10)
    with tempfile.TemporaryDirectory() as folder:
        pd.DataFrame(X).add_prefix("x").assign(y=y).to_parquet(file := Path(folder) / "rows.parquet")
        yield report("fit", file)
        yield report("compare", file)
