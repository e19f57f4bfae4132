"""The words that a file's target has for its classes."""

import numpy as np

from gradfit.tables.cells.column import as_text
from gradfit.tables.cells.notation import NO, YES, mean_yes_or_no
from gradfit.tables.cells.typed import Typed
from gradfit.tables.files.fileset import FileSet
from gradfit.tables.formats.reader import Wanted
from gradfit.tables.kinds.rule import answer_words, are_amounts, is_boolean
from gradfit.tables.kinds.tally import Tally
from gradfit.tables.spelling import fold, spell


def find_classes(files: FileSet, column: int) -> tuple[str, ...]:
    """Read a column until it has shown two labels or more. A column of numbers or dates has none.

    No comes before yes however they are spelt, and beside those two a word such as "missing" is a gap. Other
    labels are sorted."""
    wanted, tally = Wanted([column]), Tally()
    spellings: dict[str, str] = {}  # the first of each label
    for piece in files.pieces(wanted):
        (cells,) = files.parse(piece, wanted).cells
        if isinstance(cells, Typed) and cells.kind != "boolean":
            if np.isnan(cells.values).all():
                continue
            return ()
        text = as_text(cells)
        tally.merge(Tally.of(text))
        if tally.fits["number"] or tally.fits["date"] or are_amounts(tally):
            return ()
        if is_boolean(tally) and tally.answers[False] and tally.answers[True]:
            return answer_words(tally)
        coded = text.coded()
        for label in coded.counted(~coded.absent):
            spellings.setdefault(fold(label), spell(label))
        if len(spellings) > 1 and not tally.all_fit("boolean"):  # or else the other answer may yet come
            break
    return tuple(sorted(spellings.values()))


def are_no_and_yes(classes: tuple[str, ...]) -> bool:
    """Whether a column of numbers would read two labels as 0 and 1, in this and every other spelling."""
    return classes[0].lower() in NO and classes[1].lower() in YES and mean_yes_or_no(classes)
