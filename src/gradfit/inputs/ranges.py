"""Refusing targets that a loss does not take."""

from functools import partial

from gradfit.errors import InputError
from gradfit.inputs.table import Table
from gradfit.problem.loss import Deviance
from gradfit.problem.settings import Settings
from gradfit.rows.block import BadCell, Block
from gradfit.rows.source import Place
from gradfit.rows.sums import row_numbers


def within_range(table: Table, settings: Settings) -> Table:
    """Return the table, or raise an error that names the first target outside the range of the loss."""
    loss, rows = settings.deviance, table.rows
    if loss is None:
        return table
    for bad in filter(None, rows.map(partial(_first_outside, loss))):
        place = rows.provenance.place(bad.row) if rows.provenance else Place(bad.row)
        where = place.words or f"row {place.row} (counting from 0)"
        if classes := table.layout.classes:
            raise InputError(
                f"{table.layout.targets[0]!r} is neither {classes[0]!r} nor {classes[1]!r} in {where}. "
                "Correct that cell; name both classes with classes= in the first partial_fit; or, for more "
                "classes, use sklearn.multiclass.OneVsRestClassifier."
            )
        advice = "use another loss" if bad.value < 0 else "use the tweedie loss, which takes zeros"
        raise InputError(
            f"The {settings.loss} loss needs a target that is {loss.target_range}, and "
            f"{table.layout.targets[bad.column]!r} is {bad.value:g} in {where}. "
            f"Correct that cell, or {advice}."
        )
    return table


def _first_outside(loss: Deviance, block: Block) -> BadCell | None:
    is_outside = loss.is_outside(block.y)
    if not is_outside.any():
        return None
    row, target = block.xp.argwhere(is_outside.T)[0].tolist()
    return BadCell(int(row_numbers(block)[row]), target, float(block.y[target, row]))
