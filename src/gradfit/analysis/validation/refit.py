"""A fit to some of a table's rows, which predicts the others as it would new rows."""

from dataclasses import replace
from operator import methodcaller

import numpy as np

from gradfit.analysis.inference.absorbed import indicator_spans
from gradfit.inputs.table import Table
from gradfit.model.fit import fit
from gradfit.model.model import Model
from gradfit.problem.settings import Settings

_NO_WEIGHT = 1e-12  # of the total: what rounding leaves when the other levels' weights are taken from it


def fit_to_part(table: Table, settings: Settings) -> Model:
    """Fit a model to some of a table's rows, such as the training rows of a fold.

    The layout is the whole table's, so it may have levels that none of these rows has.
    Each of those gets the average level's effect, unless its category is in a product."""
    model, layout = fit(table, settings), table.layout
    if not (layout.has_categories and layout.raw.terms.linear and settings.fit_intercept):
        return model
    columns = {column.name: column for column in layout.schema.columns}
    in_products = {name for column in columns.values() for name in column.multiplies}
    weights = table.rows.total(methodcaller("term_moments"))[0]
    change = np.zeros(model.theta.shape)
    for name, span in indicator_spans(layout).items():
        if name in in_products:
            continue
        levels = slice(span.start, span.stop)
        shares, effects = weights[levels] / weights[0], model.raw[:, levels]
        average = (effects @ shares)[:, None]
        change[:, levels] = (average - effects) * (shares == 0)
        if columns[name].has_reference and 1 - shares.sum() < _NO_WEIGHT:
            change[:, :1] += average
            change[:, levels] -= average
    return replace(model, theta=model.theta + model.basis.from_raw(change)) if change.any() else model
