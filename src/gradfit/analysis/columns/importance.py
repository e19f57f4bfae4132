"""Which of a model's input columns explain most."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from gradfit.analysis.survey.sample import Sample
from gradfit.errors import InputError
from gradfit.inputs.table import Layout, has_penalty
from gradfit.kernels.threads import serial_blas
from gradfit.model.model import Model
from gradfit.problem.moments import mean_and_variance
from gradfit.tables.terms.column import Column

HANDFUL = 9  # rows, which are too few to speak for a table
LEAST_SHARE = 0.01  # of the predictions' variance, which a column needs to be worth naming
_MOST_SHARES = 8  # that are returned
_CANDIDATES = 50  # the columns with the largest terms, among which those are looked for
_RIDGE = 1e-9  # on correlations, so that of two columns that are the same one gets everything
_BY_CHANCE = 0.05  # the level of the χ² test that a share is more than noise
_DECIMALS = 3  # more would say something about single rows, and a saved model keeps these


@dataclass(frozen=True)
class ColumnShare:
    """An input column, and its share of the variation in the model's predictions."""

    column: str
    share: float


def handful(n_rows: int) -> int:
    """Return how many rows are too few to speak for a table. In a small one, that is a tenth of them."""
    return min(HANDFUL, n_rows // 10)


def inputs_of_terms(layout: Layout) -> list[tuple[str, ...]]:
    """Return the input columns behind each of the schema's columns, which for a formula are its terms."""
    if formula := layout.schema.formula:
        inputs = layout.schema.inputs  # the indicators of its gaps follow the terms
        return [*map(formula.columns_of, formula.terms), *((inputs.names[at],) for at in inputs.marked)]
    return [(name,) for name in layout.schema.names]


def inputs_by_term(layout: Layout) -> dict[str, tuple[str, ...]]:
    """Return the input columns behind each term, by the term's name."""
    return dict(zip(layout.schema.names, inputs_of_terms(layout), strict=True))


def input_column(layout: Layout, name: str) -> Column:
    """Return one of the user's columns, by its name."""
    inputs = layout.schema.inputs
    return inputs.columns[inputs.names.index(name)]


def terms_of_input(layout: Layout, name: str) -> list[int] | None:
    """Return the terms that use an input column, or None if another column changes what it does."""
    formula = layout.schema.formula
    if not formula:
        return [layout.schema.names.index(name)] if layout.raw.terms.linear else None
    inputs = list(map(formula.columns_of, formula.terms))
    terms = [at for at, names in enumerate(inputs) if name in names]
    return terms if all(len(inputs[at]) == 1 for at in terms) else None


def predicted_from(model: Model, target: int, values: Mapping[str, np.ndarray]) -> np.ndarray:
    """Predict on the scale of the fit, from the values of each input column."""
    schema = model.layout.schema
    arrays = [
        values[column.name].astype(np.int32 if column.kind == "category" else float)
        for column in schema.inputs.columns
    ]
    return np.asarray(model.predict(schema.expand(arrays))[target])


def predicted_with(model: Model, target: int, sample: Sample, name: str, value: float) -> np.ndarray:
    """Predict a sample's rows as if one input column had one value in them all."""
    return predicted_from(model, target, sample.inputs | {name: np.full(sample.block.n_rows, value)})


def leading_columns(model: Model, target: int, sample: Sample, n_rows: int) -> list[ColumnShare]:
    """Share out the variance of the predictions among the columns, and return the largest shares first.

    The column whose loss the others make up for best goes first, with that loss as its share, and so on: the
    backward elimination of stepwise regression. So a column gets nothing for resembling a useful one, and
    collinear columns do not cancel. A column gets nothing for a handful of extreme rows, or for chance."""
    with serial_blas():
        return _shares(model, target, sample, n_rows)


def _shares(model: Model, target: int, sample: Sample, n_rows: int) -> list[ColumnShare]:
    from scipy.special import chdtri

    block = sample.block.with_basis(model.basis)
    prediction = block.predict(model.theta[target : target + 1])[0]
    parameters = _candidates(model, target, sample)
    parts = _parts(model, target, sample, prediction, parameters)
    if not parts:
        return []
    columns = np.array([*parts.values(), prediction])
    for part in columns[:-1]:
        if (usual := _without_a_handful(part)) is not part:
            columns[-1] += usual - part
            part[:] = usual
    columns -= (columns @ sample.weights / block.n_rows)[:, None]
    columns *= np.sqrt(sample.weights / block.n_rows)
    covariances = columns @ columns.T
    if not 0 < covariances[-1, -1] < np.inf:
        return []

    noise = 0.0  # the variance that one term explains by chance
    if model.settings.squared_loss and not has_penalty(model.settings):
        noise = float(np.average(np.square(block.y[target] - prediction), weights=sample.weights)) / n_rows
    shares = [
        ColumnShare(name, round(float(loss / covariances[-1, -1]), _DECIMALS))
        for name, loss in zip(parts, _losses_in_turn(covariances), strict=True)
        if loss >= LEAST_SHARE * covariances[-1, -1]
        and loss > noise * chdtri(len(parameters[name]), _BY_CHANCE)
    ]
    return sorted(shares, key=lambda each: -each.share)[:_MOST_SHARES]


def _candidates(model: Model, target: int, sample: Sample) -> dict[str, np.ndarray]:
    """Return the parameters of each input column that may be among the leading ones."""
    layout = model.layout
    terms: list[int] | range = range(len(layout.schema.columns))
    if len(terms) > _CANDIDATES:
        moments = sample.block.with_basis(model.basis).term_moments()
        variances = mean_and_variance(moments, weight=moments[0, 0])[1] * np.square(model.theta[target])
        features = np.array(layout.schema.feature_columns)
        strengths = np.bincount(features, variances[1 : 1 + len(features)])
        terms = np.sort(np.argsort(-strengths, kind="stable")[:_CANDIDATES]).tolist()
    inputs, parameters = inputs_of_terms(layout), dict[str, list[np.ndarray]]()
    for term in terms:
        for name in inputs[term]:
            parameters.setdefault(name, []).append(layout.coefficients_by_column[layout.schema.names[term]])
    return {name: np.concatenate(each) for name, each in parameters.items()}


def _parts(
    model: Model, target: int, sample: Sample, prediction: np.ndarray, parameters: dict[str, np.ndarray]
) -> dict[str, np.ndarray]:
    """Return what each column adds to each row's prediction, but for a constant."""
    theta, parts = np.zeros((len(parameters), model.basis.size)), {}
    for row, own in zip(theta, parameters.values(), strict=True):
        row[own] = model.theta[target, own]
    of_terms = sample.block.with_basis(model.basis).predict(theta)
    for name, part in zip(parameters, of_terms, strict=True):
        if terms_of_input(model.layout, name) is None:
            with suppress(InputError):  # a formula may have no value there, as for a ratio
                parts[name] = prediction - predicted_with(model, target, sample, name, _usual(sample, name))
        else:
            parts[name] = part
    return parts


def _usual(sample: Sample, name: str) -> float:
    """Return a category's commonest level, or any other column's median."""
    values = sample.values(name)
    if input_column(sample.layout, name).kind == "category":
        return float(np.bincount(values.astype(np.intp)).argmax())
    return float(np.quantile(values, 0.5, method="lower"))


def _without_a_handful(part: np.ndarray) -> np.ndarray:
    """Pull in a handful of extreme values at each end, if they make up most of the variance."""
    count, centred = handful(len(part)), part - part.mean()
    if 4 * count * max(centred.max(), -centred.min()) ** 2 < centred @ centred:  # so they cannot
        return part
    ends = [count, -1 - count]
    clipped = part.clip(*np.partition(part, ends)[ends])
    return np.asarray(clipped) if 2 * clipped.var() < part.var() else part


def _losses_in_turn(covariances: np.ndarray) -> np.ndarray:
    """Regress the last variable on the others. Drop them one by one, and return what each one's loss cost."""
    spreads = np.sqrt(np.diag(covariances)[:-1])
    spreads[spreads == 0] = 1.0
    with_last = covariances[-1, :-1] / spreads
    inverse = np.linalg.inv(
        covariances[:-1, :-1] / np.outer(spreads, spreads) + _RIDGE * np.eye(len(spreads))
    )
    losses, left = np.zeros(len(spreads)), np.arange(len(spreads))
    while len(left):
        costs = np.square(inverse @ with_last[left]) / np.diag(inverse)
        least = int(costs.argmin())
        losses[left[least]] = costs[least]
        stays = np.arange(len(left)) != least
        inverse = inverse - np.outer(inverse[least], inverse[least]) / inverse[least, least]
        inverse = inverse[np.ix_(stays, stays)]
        left = left[stays]
    return losses
