"""Predictions that the rows fitted give no ground for."""

import numpy as np

from gradfit.analysis.columns.importance import inputs_of_terms
from gradfit.analysis.display import counted, listed
from gradfit.inputs.table import Layout
from gradfit.model.model import Model
from gradfit.problem.features import Features
from gradfit.problem.moments import mean_and_variance

_FAR = 0.25  # beyond the training range, as a share of its width
_DEVIATIONS = 4  # from the mean: a normal column has one row in 16,000 beyond
_SHOWN_NAMES = 5


@np.errstate(all="ignore")
def _likely_ranges(model: Model) -> np.ndarray:
    """Estimate `Model.ranges` for a model that recorded none, from the moments in its Hessian."""
    width, schema = model.basis.terms.n_inputs, model.layout.schema
    ranges = np.repeat([[-np.inf], [np.inf]], width + len(model.theta), axis=1)
    if (statistics := model.statistics) and not schema.stored_sparse:
        moments = statistics.hessian.moments
        mean, variance = mean_and_variance(moments[:, 1 : 1 + width], weight=moments[0, 0])
        reach = _DEVIATIONS * np.sqrt(variance)
        ends = statistics.basis.centre + statistics.basis.scale * np.array([mean - reach, mean + reach])
        known = np.flatnonzero((np.array(schema.groups) < 0) & (reach > 0))
        ranges[:, known] = ends[:, known]
    return ranges


def _names_of(features: list[int], layout: Layout) -> list[str]:
    """Name some features or, where a formula made them, the user's columns behind them."""
    schema = layout.schema
    if schema.formula is None:
        return [schema.feature_names[feature] for feature in features]
    inputs = inputs_of_terms(layout)
    return list(dict.fromkeys(name for each in features for name in inputs[schema.feature_columns[each]]))


class Extrapolation:
    """Counts, batch by batch, inputs far outside the training range, and negative predictions for a target
    that never was."""

    def __init__(self, model: Model) -> None:
        self._model = model
        n_features = model.basis.terms.n_inputs
        low, high = _likely_ranges(model) if model.ranges is None else model.ranges
        with np.errstate(all="ignore"):
            margin = _FAR * (high - low)
            self._lowest, self._highest = (low - margin)[:n_features], (high + margin)[:n_features]
        # With an offset, the range is that of the target less the offset, which says nothing of its own sign.
        self._never_negative = (low[n_features:] >= 0) & (not model.layout.has_offset)  # for each target
        self._far_rows = 0
        self._far_cells = np.zeros(n_features, np.int64)
        self._negative = np.zeros(len(model.theta), np.int64)

    def add(self, features: Features, predictions: np.ndarray, complete: np.ndarray) -> None:
        """Count a batch's rows. Those that are not `complete` have no prediction, and are passed over."""
        rows, columns = self._far_places(features)
        is_predicted = complete[rows]
        self._far_rows += len(np.unique(rows[is_predicted]))
        self._far_cells += np.bincount(columns[is_predicted], minlength=len(self._far_cells))
        self._negative += ((predictions < 0) & complete).sum(axis=1) * self._never_negative

    def _far_places(self, features: Features) -> tuple[np.ndarray, np.ndarray]:
        """Return the row and the feature of each cell that lies far outside the training range."""
        if isinstance(features, np.ndarray | tuple):
            x = features if isinstance(features, np.ndarray) else np.array(features).T
            rows, columns = np.nonzero((x < self._lowest) | (x > self._highest))
            return rows, columns
        cells = features.tocsr().tocoo()
        is_far = (cells.data < self._lowest[cells.col]) | (cells.data > self._highest[cells.col])
        return cells.row[is_far], cells.col[is_far]

    def notes(self) -> list[str]:
        """Return a sentence on each kind of doubtful prediction so far."""
        layout, notes = self._model.layout, []
        if self._far_rows:
            worst = np.argsort(-self._far_cells, kind="stable")[: np.count_nonzero(self._far_cells)].tolist()
            names = _names_of(worst, layout)
            notes.append(
                f"Inputs lie far outside the training range in {counted(self._far_rows, 'row')} "
                f"({listed(names, _SHOWN_NAMES)}), so those predictions are extrapolations."
            )
        for name, count in zip(layout.own_targets, self._negative.tolist(), strict=True):
            if count:
                notes.append(
                    f"The prediction is negative in {counted(count, 'row')}, though {listed([name])} never "
                    "was in training. Nothing was clipped."
                )
        return notes
