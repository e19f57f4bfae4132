"""The date column that puts a table's rows in order of time."""

from typing import NamedTuple

import numpy as np

from gradfit.rows.block import Block
from gradfit.rows.sums import feature_values
from gradfit.tables.terms.schema import Schema


class DateColumn(NamedTuple):
    """The name of a column of dates, and which feature it is."""

    name: str
    feature: int

    def days(self, block: Block) -> np.ndarray:
        """Return the date of each raw row, in days since 1970-01-01."""
        return feature_values(self.feature, block)


def date_in_use(schema: Schema | None) -> DateColumn | None:
    """Return the first date column among a model's inputs, if there is one."""
    if schema is None or schema.all_numbers:
        return None
    for place, column in enumerate(schema.columns):
        if column.kind == "date":
            return DateColumn(column.name, schema.feature_columns.index(place))
    return None
