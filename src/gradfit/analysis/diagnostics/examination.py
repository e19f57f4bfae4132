"""One target's residuals in a sample, beside the columns along which faults are looked for."""

from __future__ import annotations

from collections import Counter
from functools import cached_property
from itertools import islice
from typing import NamedTuple

import numpy as np

from gradfit.analysis.columns.importance import inputs_of_terms
from gradfit.analysis.diagnostics.dependence import FEWEST_GROUPS, Groups, Series
from gradfit.analysis.diagnostics.noise import Unevenness, find_unevenness
from gradfit.analysis.diagnostics.shape import Bend, Season, find_bends, find_seasons
from gradfit.analysis.diagnostics.trial import FALSE_ALARM, Dependence, Trial
from gradfit.analysis.optimum import model_loss
from gradfit.analysis.survey.sample import Sample
from gradfit.model.model import Model
from gradfit.problem.basis import plain_basis
from gradfit.rows.dates import date_in_use
from gradfit.rows.sums import row_numbers
from gradfit.tables.cells.typed import Kind

_MOST_TERMS = 200  # that are written out. Leaving some out only makes the tests less keen.
_MOST_TRIED = 20  # columns of each kind, as groups or for uneven noise
_MOST_COEFFICIENTS = 6  # whose clustered errors are tried
_ROWS_A_LEVEL = 2  # on average, for a category's means to be worth subtracting
_RAISED = 1.2  # times a variance, which is enough where the errors plainly drift
_ABSORBED = 1e-6  # what is left of the variance of groups' sums, if each has a term
_WORTH_A_LOG = 1.5  # a target's ninth decile over its first: in a narrower range the log is about straight
_FIRST_ROWS = 64  # a look at these rules out nearly every column that has fractions
_LONGEST_STEP = 8  # in the numbers of two rows that count as neighbours, with rows of no weight between them
# A column of whole numbers names groups only if their errors correlate this much, and the mean errors of
# successive numbers less than this. Otherwise it is an amount, along which the fit misses something.
_ALIKE_BY_NUMBER, _SMOOTH = 0.1, 0.5
_IN_USE = 0.5  # of the numbers in its range, if a column that the model takes as an amount numbers groups


class Misfits(NamedTuple):
    """What the terms miss, and the fit that has it too."""

    seasons: list[Season]
    bends: list[Bend]
    after: Trial


class Grouping(NamedTuple):
    """A column by which errors might be clustered."""

    groups: Groups
    numbered: bool  # whether it was read as numbers


class Examination:
    """`is_whole` says that the sample has every row of the table."""

    def __init__(self, model: Model, target: int, sample: Sample, is_whole: bool) -> None:
        self._model, self._sample, self._is_whole = model, sample, is_whole
        self._schema = model.layout.schema
        self.y: np.ndarray = sample.block.y[target]
        self.prediction = sample.block.with_basis(model.basis).predict(model.theta[target : target + 1])[0]
        # The loss's slope is to any fit what the residual is to least squares.
        self._errors = -model_loss(model, target).slope(self.prediction, self.y)

    # The columns.

    @cached_property
    def _written_out(self) -> list[int]:
        """The schema's columns whose features are in the design: the narrowest, while there is room."""
        widths = np.bincount(self._schema.feature_columns, minlength=len(self._schema.columns))
        order = np.argsort(widths, kind="stable")
        return sorted(order[np.cumsum(widths[order]) <= _MOST_TERMS].tolist())

    @cached_property
    def _features(self) -> tuple[np.ndarray, np.ndarray]:
        """The indices of those columns' features, and their raw values."""
        chosen = np.flatnonzero(np.isin(self._schema.feature_columns, self._written_out))
        block = self._sample.block.with_basis(plain_basis(self._schema.n_features))
        if block.sparse:
            return chosen, block.features().tocsr()[:, chosen].toarray()  # type: ignore[union-attr]
        return chosen, block.design()[:, 1 + chosen]

    @cached_property
    def _places(self) -> dict[str, int]:
        """For each term that is one number, date or switch, its place among those features."""
        schema, places = self._schema, dict[str, int]()
        for place, feature in enumerate(self._features[0].tolist()):
            column = schema.columns[schema.feature_columns[feature]]
            if column.kind in ("number", "date", "boolean"):
                places.setdefault(column.name, place)  # the indicator of its gaps comes later
        return places

    @cached_property
    def _numbers(self) -> dict[str, np.ndarray]:
        values = self._features[1]
        return {name: np.ascontiguousarray(values[:, place]) for name, place in self._places.items()}

    def _columns(self, kind: Kind) -> dict[str, np.ndarray]:
        """The user's columns of one kind: first those that the model uses."""
        used = [column.name for column in self._schema.inputs.columns[:_MOST_TERMS] if column.kind == kind]
        found = {name: self._numbers.get(name) if kind == "number" else None for name in used[:_MOST_TRIED]}
        columns = {name: self._sample.values(name) if own is None else own for name, own in found.items()}
        return columns | {
            name: each.values for name, each in self._sample.others.items() if each.kind == kind
        }

    @cached_property
    def _categories(self) -> dict[str, np.ndarray]:
        return {name: codes.astype(np.intp) for name, codes in self._columns("category").items()}

    @cached_property
    def _large_categories(self) -> list[str]:
        """The categories that are terms of the model but not written out, the largest first."""
        schema, inputs = self._schema, inputs_of_terms(self._model.layout)
        left = set(schema.categories) - set(self._written_out)
        names = (inputs[at][0] for at in sorted(left, key=lambda at: -schema.columns[at].width))
        return [name for name in names if name in self._categories]

    # The fit.

    @cached_property
    def _design(self) -> np.ndarray:
        """The features, then the other terms if there is room, or else the prediction in their place."""
        block, (chosen, features) = self._sample.block, self._features
        columns = [features]
        if not block.basis.terms.linear and block.basis.size <= _MOST_TERMS:
            columns.append(block.design()[:, 1 + len(chosen) :])
        elif len(chosen) < block.basis.size - 1:
            columns.append(self.prediction[:, None])
        design = np.hstack([*columns, np.zeros((block.n_rows, 1))])
        design -= design.mean(0)
        design /= np.maximum(abs(design).max(0), np.finfo(float).tiny)
        design[:, -1] = 1.0
        return design

    def _absorbing(self, category: str | None, errors: np.ndarray) -> Trial:
        codes = None if category is None else self._categories[category]
        if codes is not None and len(codes) < _ROWS_A_LEVEL * np.count_nonzero(np.bincount(codes)):
            codes = None
        return Trial.of(self._design, errors, self._sample.weights, codes)

    @cached_property
    def trial(self) -> Trial:
        """The residuals, made orthogonal to the terms within the sample."""
        return self._absorbing(
            next(iter(self._large_categories), None), self._errors / abs(self._errors).max()
        )

    # The rows' dependence.

    @cached_property
    def series(self) -> Series:
        """The order that Newey and West's errors go by: that of a date that no two rows share, if any."""
        if date := date_in_use(self._schema):
            days = self._sample.values(date.name)
            order = np.argsort(days)
            if np.diff(days[order]).all():
                return Series(order[:-1], order[1:], date.name)
        earlier = np.flatnonzero(np.diff(row_numbers(self._sample.block)) <= _LONGEST_STEP)
        return Series(earlier, earlier + 1)

    @cached_property
    def is_sorted_by_target(self) -> bool:
        """Whether the rows' order is the target's, and so makes neighbours alike, and not that of time."""
        steps = np.diff(self.y)
        if self.series.date or not ((steps >= 0).all() or (steps <= 0).all()):
            return False
        return not any((np.diff(values) > 0).all() for values in self._numbers.values())

    @cached_property
    def groupings(self) -> list[Grouping]:
        labels = self._categories | self._columns("date")
        found = [Grouping(Groups.of(name, values), numbered=False) for name, values in labels.items()]
        for name, values in self._columns("number").items():
            if not (values[:_FIRST_ROWS] % 1).any() and not (values % 1).any():
                groups = Groups.of(name, values)
                counts_off = len(groups.counts) > _IN_USE * np.ptp(values)
                if name in self._sample.others or counts_off or groups.is_contiguous:
                    found.append(Grouping(groups, numbered=True))
        return [each for each in found if each.groups.n_shared >= FEWEST_GROUPS]

    def clusters(self, trial: Trial) -> list[Groups]:
        """Return the groups within which a trial's errors are alike: labels first, and the most alike."""
        found = [(each, self._inflation(each, trial)) for each in self.groupings]
        found.sort(key=lambda pair: (pair[0].numbered, -pair[1]))
        return [each.groups for each, inflation in found if inflation]

    def _inflation(self, grouping: Grouping, trial: Trial) -> float:
        """Return how much clustering raises a coefficient's variance, or 0 if that is slight or chance."""
        groups, numbered = grouping
        if groups.name in self._large_categories[1:]:
            trial = self._absorbing(groups.name, trial.residuals / trial.root_weights)
        chance = FALSE_ALARM / 2 / sum(each.numbered == numbered for each in self.groupings)
        # The mean's scores stand for those of any term that is steady within groups.
        of_mean = groups.likeness(trial.root_weights * trial.residuals, trial.one_minus_leverage)
        if numbered:
            is_alike = of_mean.matters and of_mean.correlation > _ALIKE_BY_NUMBER and of_mean.p_value < chance
            return of_mean.inflation if is_alike and not _is_smooth(groups, trial) else 0.0

        influences = trial.influence(list(self._places.values())[:_MOST_COEFFICIENTS])
        likenesses = [
            groups.likeness(influence * trial.residuals, trial.one_minus_leverage)
            for influence in influences.T
        ]
        has_terms = of_mean.inflation < _ABSORBED
        likenesses += [] if has_terms else [of_mean]
        largest = max((each.inflation for each in likenesses), default=0.0)
        is_sure = any(each.matters and each.p_value < chance / len(likenesses) for each in likenesses)
        if has_terms and largest > _RAISED and not is_sure:
            columns = self._columns("date") | self._categories | self._numbers
            columns.pop(groups.name, None)
            is_sure = any(
                groups.drifts(trial.residuals, along) for along in islice(columns.values(), _MOST_TRIED)
            )
        return largest if is_sure else 0.0

    @cached_property
    def dependences(self) -> list[Dependence]:
        """All that could make noise pass for a pattern."""
        groups = [
            each.groups for each in self.groupings if not each.numbered or self._inflation(each, self.trial)
        ]
        return [self.series, *groups]

    # The faults.

    def misfits(self, trial: Trial) -> Misfits:
        seasons: list[Season] = []
        for date, days in self._columns("date").items():
            seasons = find_seasons(trial, date, days, self.dependences)
            if seasons:
                trial = seasons[-1].gain.after
                break
        bends = find_bends(trial, self._straight_terms, self.dependences, may_log=self._is_whole)
        return Misfits(seasons, bends, bends[-1].gain.after if bends else trial)

    @cached_property
    def _straight_terms(self) -> dict[str, np.ndarray]:
        """The numeric terms of columns that the model does not bend already."""
        if self._model.settings.degree > 1:
            return {}
        schema, inputs = self._schema, inputs_of_terms(self._model.layout)
        numeric = [at for at in self._written_out if schema.columns[at].kind not in ("category", "boolean")]
        uses = Counter(inputs[at] for at in numeric)
        if formula := schema.formula:  # a product bends its column already, even one such as x:log(x)
            products = {at for at, factors in enumerate(formula.terms) if len(factors) > 1}
            numeric = [at for at in numeric if at not in products]
        alone = [schema.columns[at] for at in numeric if len(inputs[at]) == 1 == uses[inputs[at]]]
        return {each.name: self._numbers[each.name] for each in alone if each.kind in ("number", "date")}

    def unevenness(self, trial: Trial, y: np.ndarray) -> Unevenness | None:
        """`trial` is a fit of `y`."""
        numbers = dict(list(self._numbers.items())[:_MOST_TRIED])
        used = {name: codes for name, codes in self._categories.items() if name not in self._sample.others}
        prediction = y - trial.residuals / trial.root_weights
        return find_unevenness(trial, prediction, numbers, used, self.dependences)

    @property
    def may_take_log(self) -> bool:
        """Whether the logarithm of a positive target would be another model, and one that can be written."""
        layout = self._model.layout
        if layout.transform or len(layout.targets) > 1 or "offset" in self._sample.block.columns:
            return False
        low, high = np.quantile(self.y, [0.1, 0.9])
        return bool(high > _WORTH_A_LOG * low)

    @property
    def error_unit(self) -> float:
        """What the residuals of `trial` have been divided by."""
        return float(abs(self._errors).max())


def _is_smooth(groups: Groups, trial: Trial) -> bool:
    """Whether groups that have successive numbers have alike mean errors."""
    means = groups.sums(trial.residuals) / np.sqrt(groups.counts)
    return bool(means[1:] @ means[:-1] > _SMOOTH * (means @ means))
