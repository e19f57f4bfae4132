"""The rows and a model's predictions along one column, with the other columns held at their means."""

from dataclasses import replace
from functools import partial

import numpy as np
from matplotlib import dates
from matplotlib.axes import Axes

from gradfit.errors import InputError
from gradfit.model.model import Model
from gradfit.plot import cloud, style
from gradfit.plot.subjects import position
from gradfit.plot.terms import numeric_features, term_spreads
from gradfit.problem.basis import plain_basis
from gradfit.problem.terms import make_terms
from gradfit.rows.block import Block
from gradfit.rows.source import Rows

_CURVE_POINTS = 300


class Section:
    """The view along `column`, or else the most influential one.

    Each row is moved by what `model` makes of setting its other columns to their means."""

    def __init__(self, model: Model, rows: Rows, column: int | str | None, target: int) -> None:
        self._layout = model.layout
        self._target = target
        if column is None:
            self._feature = _main_feature(model, rows, target)
        else:
            self._feature = position(model.layout.schema.feature_names, column, "numeric column")
        self._y, prediction, self._x = cloud.points(rows, partial(outcomes, model, target, self._feature))
        n_inputs, ranges = model.basis.terms.n_inputs, rows.ranges()
        self._means = ranges.total[:n_inputs] / ranges.weight
        self.note = ""
        if n_inputs > 1:
            self._y = self._y - prediction + _along(model, target, self._feature, self._means, self._x)
            self.note = "other columns held at their means"
        self.grid = np.linspace(self._x.min(), self._x.max(), _CURVE_POINTS)

    def curve(self, model: Model) -> np.ndarray:
        """A model's predictions along `grid`."""
        if model.layout.schema.feature_names != self._layout.schema.feature_names:
            raise InputError("The models were fitted to different columns, so they cannot share a picture.")
        return _along(model, self._target, self._feature, self._means, self.grid)

    def draw_rows(self, ax: Axes, colour: str) -> None:
        cloud.draw(ax, self._x, self._y, colour)

    def label(self, ax: Axes) -> None:
        schema = self._layout.schema
        if schema.columns[schema.feature_columns[self._feature]].kind == "date":
            _tick_dates(ax)
        style.label(ax, schema.feature_names[self._feature], self._layout.targets[self._target], self.note)


def outcomes(model: Model, target: int, feature: int | None, block: Block) -> list[np.ndarray]:
    """Each row's target and prediction, and its value of a feature."""
    found = [block.y[target], block.with_basis(model.basis).predict(model.theta[target : target + 1])[0]]
    if feature is not None:
        inputs = plain_basis(model.basis.terms.n_inputs)
        found.append(block.with_basis(inputs).predict(np.eye(1, inputs.size, 1 + feature))[0])
    return found


def _along(model: Model, target: int, feature: int, means: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The prediction as one feature takes `values`, with the others at their means.

    That is a polynomial in the feature, so a few predictions give it exactly, for any number of values."""
    degree = len(model.basis.terms.ends)
    low, high = values.min(), values.max()
    middle = (low + high) / 2
    half = (high - low) / 2 or 1.0

    def at(places: np.ndarray) -> np.ndarray:
        rows = np.tile(means, (len(places), 1))
        rows[:, feature] = middle + half * places
        return np.asarray(model.predict(rows)[target])

    return np.asarray(np.polynomial.Chebyshev.interpolate(at, degree)((values - middle) / half))


def _main_feature(model: Model, rows: Rows, target: int) -> int:
    """The number or date whose own spread moves the prediction most."""
    d = model.basis.terms.n_inputs
    if d == 1:
        return 0
    slopes = model.theta[target, 1 : 1 + d] / model.basis.scale
    effects = abs(slopes) * term_spreads(rows, replace(model.basis, terms=make_terms(d)))
    return int(np.argmax(np.where(numeric_features(model.layout), effects, -1.0)))


def _tick_dates(ax: Axes) -> None:
    locator = dates.AutoDateLocator(minticks=3, maxticks=6)  # type: ignore[no-untyped-call]
    ax.xaxis.set_major_locator(locator)
    ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
