"""The rows and a model's predictions along one column, with what the other columns do taken out."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from matplotlib import dates
from matplotlib.axes import Axes

from gradfit.analysis.columns.importance import (
    input_column,
    inputs_of_terms,
    leading_columns,
    predicted_from,
    terms_of_input,
)
from gradfit.analysis.optimum import model_loss
from gradfit.analysis.scores import LOG_UNITS
from gradfit.analysis.survey.sample import sample_of
from gradfit.errors import InputError
from gradfit.inputs.table import Layout
from gradfit.model.model import Model
from gradfit.plot import cloud, style
from gradfit.plot.subjects import position, require_terms
from gradfit.plot.terms import numeric_features, term_spreads
from gradfit.problem.basis import plain_basis
from gradfit.problem.terms import make_terms
from gradfit.rows.block import Block
from gradfit.rows.source import Rows
from gradfit.rows.sums import eta_of, feature_values

_CURVE_POINTS = 300
_FORMULA_POINTS = 1500  # enough for a season's steps, and for every day of four years
_AVERAGED_ROWS = 100  # over which a curve is averaged, if other columns change its shape
_OTHER_COLUMNS = "The models were fitted to different columns, so they cannot share a picture."


class Section(ABC):
    """The view along one column. Each row is moved by what the model makes of its other columns."""

    grid: np.ndarray

    def __init__(self, layout: Layout, target: int, name: str, is_date: bool, is_adjusted: bool) -> None:
        self._layout, self._target, self._name, self._is_date = layout, target, name, is_date
        self.note = "rows adjusted: other columns held at their means" if is_adjusted else ""
        if layout.classes and is_adjusted:  # a class cannot be moved
            self.note = "other columns held at their means"
        self.is_logarithmic = layout.transform in LOG_UNITS
        self._x = self._y = np.zeros(0)  # y is on the scale of the fit, or under a link as it was given

    @abstractmethod
    def _fitted_curve(self, model: Model) -> np.ndarray:
        """A model's predictions along `grid`, on the scale of its fit."""

    def curve(self, model: Model) -> np.ndarray:
        """A model's predictions along `grid`, in the target's own units."""
        return np.asarray(model.layout.to_own_units(self._fitted_curve(model)[None])[0])

    def _adjust(self, prediction: np.ndarray, on_curve: np.ndarray) -> None:
        """Move each row from its own prediction to the curve."""
        if not self._layout.link:
            self._y = self._y - prediction + on_curve
        elif not self._layout.classes:
            self._y = self._y * np.exp(on_curve - prediction)

    def draw_rows(self, ax: Axes, colour: str) -> None:
        y = self._y if self._layout.link else self._layout.to_own_units(self._y[None])[0]
        cloud.draw(ax, self._x, y, colour, log_y=self.is_logarithmic)

    def label(self, ax: Axes) -> None:
        if self._is_date:
            _tick_dates(ax)
        target = self._layout.own_targets[self._target]
        if classes := self._layout.classes:
            target = f"chance that {target} is {classes[1]}"
        style.label(ax, self._name, f"{target}, adjusted" if self.note and not classes else target, self.note)


def numeric_inputs(layout: Layout) -> list[str]:
    """The user's columns that are numbers or dates."""
    return [column.name for column in layout.schema.inputs.columns if column.kind in ("number", "date")]


def section_of(
    model: Model, rows: Rows, column: int | str | None, target: int, others: Sequence[Model] = ()
) -> Section:
    """The view along `column`, or else the most influential one. The `others` are to be drawn in it too."""
    require_terms(model)
    if any(each.layout.schema.formula for each in (model, *others)) and numeric_inputs(model.layout):
        return _AlongInput(model, rows, column, target)
    return _AlongFeature(model, rows, column, target)


class _AlongFeature(Section):
    """The section of a model without a formula, in which each feature can be set by itself."""

    def __init__(self, model: Model, rows: Rows, column: int | str | None, target: int) -> None:
        schema, n_inputs = model.layout.schema, model.basis.terms.n_inputs
        if column is None:
            self._feature = _main_feature(model, rows, target)
        else:
            self._feature = position(schema.feature_names, column, "numeric column")
        is_date = schema.columns[schema.feature_columns[self._feature]].kind == "date"
        super().__init__(model.layout, target, schema.feature_names[self._feature], is_date, n_inputs > 1)
        self._y, prediction, self._x = cloud.points(
            rows, partial(_beside_feature, model, target, self._feature)
        )
        ranges = rows.ranges()
        self._means = ranges.total[:n_inputs] / ranges.weight
        if n_inputs > 1 or model.layout.link:  # whose rows still have their offset
            self._adjust(prediction, _along(model, target, self._feature, self._means, self._x))
        self.grid = np.linspace(self._x.min(), self._x.max(), _CURVE_POINTS)

    def _fitted_curve(self, model: Model) -> np.ndarray:
        if model.layout.schema.feature_names != self._layout.schema.feature_names:
            raise InputError(_OTHER_COLUMNS)
        return _along(model, self._target, self._feature, self._means, self.grid)


class _AlongInput(Section):
    """The section of a formula, in which one of the user's columns may be behind any number of features."""

    def __init__(self, model: Model, rows: Rows, column: int | str | None, target: int) -> None:
        layout, names = model.layout, numeric_inputs(model.layout)
        self._sample = sample_of(layout, rows)
        if column is None:
            leading = leading_columns(model, target, self._sample, rows.size.weighted_rows)
            name = next((each.column for each in leading if each.column in names), names[0])
        else:
            name = names[position(names, column, "numeric column")]
        inputs, formula = layout.schema.inputs, layout.schema.formula
        is_date = input_column(layout, name).kind == "date"
        is_adjusted = len(inputs.names) > 1 or bool(formula and formula.offsets)
        super().__init__(layout, target, name, is_date, is_adjusted)
        self._y, prediction, self._x = cloud.points(rows, partial(_beside_input, model, target, name))
        self.grid = np.linspace(self._x.min(), self._x.max(), _FORMULA_POINTS)
        if _has_steps(layout, name) and len(values := np.unique(self._x)) <= _FORMULA_POINTS:
            self.grid = values
        if is_adjusted:
            self._adjust(prediction, np.interp(self._x, self.grid, self._fitted_curve(model)))

    def _fitted_curve(self, model: Model) -> np.ndarray:
        """The mean of some rows' curves, moved so that over the rows it has the predictions' mean."""
        own, name, sample = model.layout.schema.inputs, self._name, self._sample
        shown = {column.name: column.levels for column in self._layout.schema.inputs.columns}
        if name not in own.names or any(shown.get(each.name) != each.levels for each in own.columns):
            raise InputError(_OTHER_COLUMNS)
        some = sample.thinned(_AVERAGED_ROWS if terms_of_input(model.layout, name) is None else 1)
        curves = []
        for row in range(some.block.n_rows):
            fixed = {each: np.full(len(self.grid), values[row]) for each, values in some.inputs.items()}
            curves.append(predicted_from(model, self._target, fixed | {name: self.grid}))
        curve = np.average(curves, axis=0, weights=some.weights)
        if len(own.names) == 1:
            return np.asarray(curve)
        on_curve = np.interp(sample.values(name), self.grid, curve)
        rest = predicted_from(model, self._target, sample.inputs) - on_curve
        return np.asarray(curve + np.average(rest, weights=sample.weights))


def _has_steps(layout: Layout, name: str) -> bool:
    """Whether a term takes a column of numbers as a category, and so has no value between them."""
    terms = zip(layout.schema.columns, inputs_of_terms(layout), strict=True)
    return any(name in inputs and column.multiplies for column, inputs in terms)


def in_own_units(model: Model, target: int, block: Block) -> list[np.ndarray]:
    """Each row's target and prediction, in the target's own units."""
    return [each[target] for each in model.actual_and_predicted(block)]


def on_fitted_scale(model: Model, target: int, block: Block) -> list[np.ndarray]:
    """Each row's target and prediction, on the scale of the fit."""
    theta, loss = model.theta[target : target + 1], model_loss(model, target)
    return [block.y[target], eta_of(block.with_basis(model.basis), theta, loss)[0]]


def _beside_feature(model: Model, target: int, feature: int, block: Block) -> list[np.ndarray]:
    values = feature_values(feature, block.with_basis(plain_basis(model.basis.terms.n_inputs)))
    return [*on_fitted_scale(model, target, block), values]


def _beside_input(model: Model, target: int, name: str, block: Block) -> list[np.ndarray]:
    return [*on_fitted_scale(model, target, block), model.layout.input_values(name, block)]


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
