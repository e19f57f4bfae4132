"""The date column that puts a table's rows in order of time."""

from typing import NamedTuple

import numpy as np

from gradfit.rows.block import Block
from gradfit.rows.sums import feature_values
from gradfit.tables.terms.schema import Schema, carried_name


class DateColumn(NamedTuple):
    """The name of a column of dates, and which feature it is. A formula may use only its month, say."""

    name: str
    feature: int | None

    def days(self, block: Block) -> np.ndarray:
        """Return the date of each raw row, in days since 1970-01-01."""
        if self.feature is None:
            return block.to_host(block.columns[carried_name(self.name)])
        return feature_values(self.feature, block)


def date_in_use(schema: Schema | None) -> DateColumn | None:
    """Return the first date column among a model's inputs, if there is one."""
    if schema is None or schema.all_numbers:
        return None
    for column in schema.inputs.columns:
        if column.kind == "date":
            if column.name in schema.carried:
                return DateColumn(column.name, None)
            place = schema.names.index(column.name)
            return DateColumn(column.name, schema.feature_columns.index(place))
    return None
