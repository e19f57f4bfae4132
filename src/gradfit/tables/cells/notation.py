"""The formats that a column of text may be written in, and that a model remembers."""

MARKS = (".", ",")  # a number's decimal mark
ORDERS = ("dmy", "mdy", "ymd")  # the order of a date's parts
NO, YES = ("false", "no", "n", "f"), ("true", "yes", "y", "t")  # the words of a boolean
