"""The words that a file's target has for its classes."""

import numpy as np

from gradfit.tables.cells.column import as_text
from gradfit.tables.cells.notation import NO, YES
from gradfit.tables.cells.typed import Typed
from gradfit.tables.files.fileset import FileSet
from gradfit.tables.formats.reader import Wanted
from gradfit.tables.spelling import fold, spell


def find_classes(files: FileSet, column: int) -> tuple[str, ...]:
    """Read a column until it has shown two labels or more. A column of numbers or dates has none.

    "No" comes before "yes", however either is spelt. Other labels are sorted."""
    wanted = Wanted([column], set())
    found: dict[str | float, str] = {}  # the first spelling of each
    for piece in files.pieces(wanted):
        (cells,) = files.parse(piece, wanted).cells
        if isinstance(cells, Typed) and cells.kind != "boolean":
            if np.isnan(cells.values).all():
                continue
            return ()
        text = as_text(cells)
        coded = text.coded()
        present = (coded.counts > 0) & ~coded.absent
        if (present & text.valued).any():
            return ()
        for label, answer in zip(coded.labels.select(present).tolist(), text.booleans[present], strict=True):
            found.setdefault(fold(spell(label)) if np.isnan(answer) else float(answer), spell(label))
        if len(found) > 1:
            break
    return (found[0.0], found[1.0]) if found.keys() == {0.0, 1.0} else tuple(sorted(found.values()))


def are_no_and_yes(classes: tuple[str, ...]) -> bool:
    """Whether a column of numbers would read two labels as 0 and 1, in this and every other spelling."""
    return classes[0].lower() in NO and classes[1].lower() in YES
