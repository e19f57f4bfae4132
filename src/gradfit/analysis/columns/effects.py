"""What one input column does to the prediction, in words and in the target's own units."""

import math
from collections.abc import Sequence

import numpy as np

from gradfit.analysis.columns.importance import handful, input_column, predicted_with, terms_of_input
from gradfit.analysis.display import cell_value, listed, number, per_cent
from gradfit.analysis.scores import LOG_UNITS, log_unit_of
from gradfit.analysis.survey.sample import Sample
from gradfit.errors import InputError
from gradfit.model.model import Model
from gradfit.problem.formula.expression import Call, Name
from gradfit.tables.terms.column import Column

_COMMON_SHARE = 0.01  # of the rows, which a level needs to be named
_TRIED_LEVELS = 12  # the commonest, where each takes predictions of its own
_AVERAGED_ROWS = 1000
_QUANTILES = np.linspace(0.05, 0.95, 19)  # at which a curve is read: its very ends rest on few rows
_SLIGHT_TURN = 0.1  # of a curve's range: a peak that is less above the ends is not worth a word
_TINY = 0.1  # in the target's units or in per cent: a smaller effect is told for a longer step
_DAYS_A_YEAR = 365.25
_AT_A_TIME = {"quarter": "in", "month": "in", "weekday": "on", "hour": "at hour"}


class Effects:
    """The effects of a model of one target, with the other columns unchanged. It has `n_rows` rows."""

    def __init__(self, model: Model, sample: Sample, n_rows: int, not_identified: Sequence[str] = ()) -> None:
        self._not_identified = set(not_identified)
        self._model, self._sample, self._n_rows = model, sample, n_rows
        self._averaged = sample.thinned(_AVERAGED_ROWS)
        self._log_unit = log_unit_of(model.layout)

    def of(self, name: str) -> str:
        """Return words such as "3.2 higher for each rise of 1 in 'area'", or none if there are none."""
        layout = self._model.layout
        column = input_column(layout, name)
        terms = terms_of_input(layout, name)
        if terms and (self._log_unit or not layout.transform):
            phrases = [self._of_term(column, term) for term in terms]
            if None not in phrases and (len(terms) == 1 or column.kind == "date"):
                return "; ".join(filter(None, phrases))
        try:
            if column.kind in ("category", "boolean"):
                return self._of_levels(column)
            return self._of_curve(column)
        except InputError:  # the formula has no value somewhere, as a ratio may not
            return ""

    def _change(self, difference: float) -> str:
        """Put a difference in the prediction into words: one of its logarithm is a percentage."""
        if self._log_unit:
            size = per_cent(abs(float(np.expm1(self._log_unit * difference))))
        else:
            size = number(abs(difference), 3)
        return f"{size} {'higher' if difference > 0 else 'lower'}"

    # From a term's coefficients.

    def _of_term(self, source: Column, term: int) -> str | None:
        """Return None if the term's coefficients mean nothing to a reader."""
        layout = self._model.layout
        column, formula = layout.schema.columns[term], layout.schema.formula
        coefficients = self._model.raw[0, layout.coefficients_by_column[column.name][: column.width]]
        factor = formula.terms[term][0] if formula else Name(source.name)
        if column.kind == "category":
            if self._not_identified:
                coefficients[[name in self._not_identified for name in column.feature_names]] = np.nan
            values = np.append(np.zeros(column.first_code), coefficients)
            return self._contrast(
                column,
                values,
                column.levels.shares * self._n_rows,
                factor.function if isinstance(factor, Call) else "",
            )
        slope, name = float(coefficients[0]), listed([source.name])
        if column.kind == "boolean":
            return f"{self._change(slope)} where {listed([column.name])} is true"
        if factor == Name(source.name):
            rise, words = self._step(source, slope)
            return f"{self._change(slope * rise)} for each {words} in {name}"
        if factor == Call("year", Name(source.name)):
            return f"{self._change(slope)} for each year in {name}"
        if isinstance(factor, Call) and factor.function in LOG_UNITS and factor.argument == Name(source.name):
            rise = 0.01 if self._log_unit else 0.1
            step = math.log1p(rise) / LOG_UNITS[factor.function]
            return f"{self._change(slope * step)} for each rise of {rise:.0%} in {name}"
        return None

    def _step(self, column: Column, slope: float) -> tuple[float, str]:
        """Return a step along a column that a reader can picture, and the words for it."""
        spread = float(self._sample.values(column.name).std()) or 1.0
        if column.kind == "date":
            return (_DAYS_A_YEAR, "year") if spread > _DAYS_A_YEAR / 3 else (1.0, "day")
        rise, size = 1.0, abs(slope) * (100 * self._log_unit if self._log_unit else 1)
        if spread < 1 and (self._sample.values(column.name) % 1).any():
            rise = 10.0 ** math.floor(math.log10(spread))  # the column seldom moves as far as 1
        while size * rise < _TINY and 10 * rise <= spread:
            rise *= 10
        return rise, f"rise of {number(rise)}"

    def _contrast(self, column: Column, values: np.ndarray, counts: np.ndarray, cycle: str = "") -> str:
        """Name the common level that is furthest from the reference, or else from the commonest level.

        A level whose value is NaN is passed over.
        `cycle` is the function of a date that gave the levels, if one did."""
        is_common = (counts.round() > handful(self._n_rows)) & (counts >= _COMMON_SHARE * counts.sum())
        is_common &= np.isfinite(values)
        if np.count_nonzero(is_common) < 2:
            return ""
        base = 0 if is_common[0] and column.has_reference else int((counts * is_common).argmax())
        level = int(np.where(is_common, abs(values - values[base]), -1.0).argmax())
        if values[level] == values[base]:
            return ""
        names = ("false", "true") if column.kind == "boolean" else column.levels
        change = self._change(values[level] - values[base])
        if cycle in _AT_A_TIME:
            return f"{change} {_AT_A_TIME[cycle]} {names[level]} than {_AT_A_TIME[cycle]} {names[base]}"
        levels = f"{listed([names[level]])} and not {listed([names[base]])}"
        return f"{change} where {listed([column.name])} is {levels}"

    # From the mean prediction at several values of the column.

    def _mean_at(self, name: str, value: float) -> float:
        fitted = predicted_with(self._model, 0, self._averaged, name, value)
        values = fitted if self._log_unit else self._model.layout.to_own_units(fitted[None])[0]
        return float(np.average(values, weights=self._averaged.weights))

    def _of_levels(self, column: Column) -> str:
        codes = self._sample.values(column.name).astype(np.intp)
        counts = np.bincount(codes) * self._n_rows / len(codes)
        values = np.full(len(counts), np.nan)
        for code in np.argsort(-counts)[:_TRIED_LEVELS].tolist():
            values[code] = self._mean_at(column.name, code)
        contrast = self._contrast(column, values, counts)
        return contrast and f"on average {contrast}"

    def _of_curve(self, column: Column) -> str:
        places = np.unique(np.quantile(self._sample.values(column.name), _QUANTILES, method="nearest"))
        means = np.array([self._mean_at(column.name, place) for place in places])
        if not np.ptp(means):
            return ""
        name = listed([column.name])
        at = [
            str(np.datetime64(int(each), "D")) if column.kind == "date" else cell_value(each, 3)
            for each in places
        ]
        for turn, extreme in ((int(means.argmax()), "highest"), (int(means.argmin()), "lowest")):
            from_ends = means[turn] - means[[0, -1]]
            if abs(from_ends).min() > _SLIGHT_TURN * np.ptp(means):
                first, last = map(self._change, from_ends)
                against_ends = f"{first} than at {at[0]}, and {last} than at {at[-1]}"
                return f"{extreme} where {name} is about {at[turn]}: {against_ends}"
        return f"on average {self._change(means[-1] - means[0])} where {name} is {at[-1]} and not {at[0]}"
