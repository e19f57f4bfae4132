"""The formats that a column of text may be written in, and that a model remembers."""

from collections.abc import Iterable

MARKS = (".", ",")  # a number's decimal mark
ORDERS = ("dmy", "mdy", "ymd")  # the order of a date's parts
NO, YES = ("false", "no", "n", "f"), ("true", "yes", "y", "t")  # the words of a boolean
MAX_CODE_DIGITS = 40  # in a code or a whole number; Python refuses to make an integer of very many


def mean_yes_or_no(words: Iterable[str]) -> bool:
    """Whether some words of `NO` and `YES` mean just that.

    Single letters count only as a pair: F alone, or beside N, is the initial of something else."""
    distinct = {word.strip().lower() for word in words}
    return any(len(word) > 1 for word in distinct) or distinct in ({"n", "y"}, {"f", "t"})
