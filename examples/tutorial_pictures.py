"""Draw the pictures in the docs: `python examples/tutorial_pictures.py [FOLDER]`. The data is synthetic."""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from PIL import Image

import gradfit
from gradfit import GDRegressor, plot
from gradfit.schedules import Exponential, InverseTime

HERE = Path(__file__).parent

rng = np.random.default_rng(0)
X = rng.uniform(0, 2, (100, 1))
y = 4 + 3 * X[:, 0] + rng.normal(0, 1, 100)
x = rng.uniform(-3, 3, (30, 1))
curved = 0.5 * x[:, 0] ** 2 + x[:, 0] + 2 + rng.normal(0, 1, 30)


def steps(rate, epochs, **settings):
    model = GDRegressor(learning_rate=rate, max_iter=epochs, tol=None, random_state=0, **settings)
    return model.fit(X, y)


def three_methods():
    return {
        "batch": steps(0.1, 300, method="batch"),
        "mini-batch": steps(0.1, 60, batch_size=10),
        "SGD": steps(0.1, 10, method="sgd"),
    }


def cost(left, right):
    plot.fit({f"after {n} step" + "s" * (n > 1): steps(0.1, n) for n in (1, 4, 200)}, X, y, ax=left)
    plot.contours(steps(0.1, 200), X, y, ax=right)


def rates(left, right):
    result = gradfit.compare(X, y, learning_rates=[0.002, 0.3, 0.9], max_iter=300)
    plot.loss(result, ax=left)
    plot.contours(result, ax=right)


def methods(left, right):
    runs = three_methods()
    plot.contours(runs, X, y, ax=left)
    plot.loss(runs, X, y, ax=right)


def decay(left, right):
    schedules = {"constant": 0.1, "decay": InverseTime(0.1, 1), "too much": Exponential(0.1, 0.8, per="step")}
    runs = {name: steps(rate, 100, method="sgd") for name, rate in schedules.items()}
    plot.schedule(runs, ax=left)
    plot.loss(runs, X, y, ax=right)


def degrees(left, right):
    plot.fit([GDRegressor(degree=degree).fit(x, curved) for degree in (1, 2, 10)], x, curved, ax=left)
    gradfit.compare(x, curved, degrees=range(1, 11)).plot(ax=right)


def houses(left, right):
    table = gradfit.scan(HERE / "houses.csv")
    model = GDRegressor().fit(table, "price")
    plot.coefficients(model, table, "price", standardize=True, ax=left)
    plot.predicted(model, table, "price", ax=right)


def scaling(left, right):
    far = X + 3
    for ax, columns, rate, name in (
        (left, far, 0.1, "raw x"),
        (right, (far - far.mean()) / far.std(), 0.5, "standardised x"),
    ):
        model = GDRegressor(learning_rate=rate, max_iter=100, tol=None).fit(columns, y)
        plot.contours({f"100 steps on {name}": model}, columns, y, ax=ax)


def rosenbrock(left, right):
    def f(v):
        return (1 - v[0]) ** 2 + 100 * (v[1] - v[0] ** 2) ** 2

    runs = {
        "auto": gradfit.minimize(f, [-1.2, 1]),
        "rate 0.001": gradfit.minimize(f, [-1.2, 1], learning_rate=0.001),
    }
    plot.contours(runs, ax=left)
    plot.loss(runs, ax=right)


def main(folder):
    folder.mkdir(parents=True, exist_ok=True)
    for draw in (cost, rates, methods, decay, degrees, houses, scaling, rosenbrock):
        figure, sides = plt.subplots(1, 2, figsize=(9.6, 3.9), layout="constrained")
        draw(*sides)
        figure.savefig(file := folder / f"{draw.__name__}.png", dpi=100)
        plt.close(figure)
        Image.open(file).convert("RGB").quantize(128, Image.Quantize.MAXCOVERAGE).save(file, optimize=True)
    figure, ax = plt.subplots(figsize=(6, 4.2), layout="constrained")
    plot.animate(three_methods(), X, y, folder / "descent.gif", frames=30, fps=8, ax=ax)
    plt.close(figure)


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) > 1 else HERE.parent / "docs" / "images")
