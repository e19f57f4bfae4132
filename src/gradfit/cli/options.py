"""Groups of options that the commands share. One that is not given is None, or empty."""

import re
from collections.abc import Callable
from typing import Any

import click

from gradfit.cli.patterns import matching_files
from gradfit.kernels.notice import NOTICE

Decorator = Callable[[Any], Any]
_NAME_AND_CONSTANTS = re.compile(
    r"\s*(?P<name>[A-Za-z][\w-]*)\s*(?::(?P<after_colon>.*)|\((?P<in_brackets>.*)\))?\s*"
)


class Option(click.Option):
    """An option under a heading of the help."""

    def __init__(self, *arguments: Any, section: str, **details: Any) -> None:
        super().__init__(*arguments, **details)
        self.section = section


class Command(click.Command):
    """A command whose help lists its options under their headings."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {}
        for parameter in self.get_params(ctx):
            if isinstance(parameter, click.Option) and (record := parameter.get_help_record(ctx)):
                sections.setdefault(getattr(parameter, "section", "Other"), []).append(record)
        for heading, records in sections.items():
            with formatter.section(heading):
                formatter.write_dl(records, col_max=24)


def option(section: str, names: str, metavar: str | None, help: str, **details: Any) -> Decorator:
    """An option under the heading `section` of the help. It is a flag if it has no `metavar`."""
    details = ({"metavar": metavar} if metavar else {"is_flag": True, "default": None}) | details
    return click.option(*names.split(), cls=Option, section=section, help=help, **details)


def _keep_quiet(context: click.Context, parameter: click.Parameter, as_json: bool | None) -> bool | None:
    """A program that reads JSON from a terminal must find nothing else there."""
    if as_json:
        NOTICE.silence()
    return as_json


def group(*options: Decorator) -> Decorator:
    """Several options as one decorator, which keeps their order in the help."""

    def decorate(command: Any) -> Any:
        for each in reversed(options):
            command = each(command)
        return command

    return decorate


def _number_or_word(text: str) -> int | float | str | None:
    """A number if it is one, None for "none", and otherwise the word. `Settings.checked` judges it."""
    for kind in (int, float):
        try:
            return kind(text)
        except ValueError:
            continue
    return None if text.lower() == "none" else text.strip().lower().replace("-", "_")


def _schedule_or_optimizer(setting: str, text: str) -> object:
    """Read text such as `0.1`, `adam`, `Exponential:0.1,decay=0.9` or `Exponential(0.1, decay=0.9)`."""
    from gradfit.problem.plain import build

    plain, found = _number_or_word(text), _NAME_AND_CONSTANTS.fullmatch(text)
    if not found or not isinstance(plain, str) or plain == "auto":
        return plain
    listed = found["after_colon"] or found["in_brackets"] or ""
    positional, named = [], {}
    for constant in re.sub(r"[\s'\"{}]", "", listed).split(","):
        *key, number = re.split("[=:]", constant, maxsplit=1)
        if key:
            named[key[0]] = _number_or_word(number)
        elif number:
            positional.append(_number_or_word(number))
    return build(setting, found["name"], positional, named)


files = click.argument("files", metavar="FILE...", nargs=-1, required=True, callback=matching_files)
model_file = click.argument("model_file", metavar="MODEL.json")
as_json = option("Output", "--json as_json", None, "Print JSON in place of text.", callback=_keep_quiet)
report = option("Output", "--report", "FILE.html", "Write one self-contained page, with pictures.")
weight = option("Columns", "--weight --sample-weight", "COL", "The column that holds each row's weight.")
offset = option(
    "Columns",
    "--offset",
    "COL",
    "A column that is added to the terms as it is. For poisson, it is the logarithm of the exposure.",
)

columns = group(
    option(
        "Columns",
        "-t --target",
        "COL",
        "The column to predict: its name, or its position from 1.",
        multiple=True,
    ),
    option(
        "Columns", "--use", "COL", "Predict from this column. Repeat it; the default is all.", multiple=True
    ),
    option("Columns", "--drop", "COL", "Leave this column out. Repeat it for more.", multiple=True),
    option("Columns", "--categorical", "COL", "Treat this column's numbers as categories.", multiple=True),
    option("Columns", "--numeric", "COL", "Read this column as numbers, even 00 to 23.", multiple=True),
    weight,
    offset,
)

READING = (
    "sheet",
    "encoding",
    "separator",
    "decimal",
    "header",
    "skip_rows",
    "max_rows",
    "date_format",
    "na",
)
_READING = "Reading (found from the file unless given)"
reading = group(
    option(_READING, "--sheet", "NAME", "A workbook's sheet, by name or position."),
    option(_READING, "--encoding", "NAME", "Such as utf-8, cp1252 or gb18030."),
    option(_READING, "--separator", "CHAR", "One character, tab or whitespace."),
    option(_READING, "--decimal", "MARK", "The decimal mark: . or ,"),
    option(_READING, "--header/--no-header", None, "Whether the first row names the columns."),
    option(_READING, "--skip-rows", "N", "Lines to pass over before the header.", type=int),
    option(_READING, "--max-rows", "N", "Read at most this many rows of data from each file.", type=int),
    option(_READING, "--date-format", "ORDER", "dmy, mdy, ymd, or a pattern such as %d/%m/%Y."),
    option(
        _READING,
        "--na",
        "TEXT",
        "Another spelling of a missing cell, such as -999. Repeat it for more.",
        multiple=True,
    ),
)

# The estimator's parameters: section, names, metavar and help.
_SETTINGS = [
    ("Model", "--formula", "TEXT", "The terms in R's notation, such as 'log(price) ~ area + poly(age, 2) + "
        "district * garden'. A left side stands in for --target."),
    ("Model", "--degree", "N", "Fit a polynomial of this degree. [1]"),
    ("Model", "--interaction-only", None, "Keep products of columns, but no powers."),
    ("Model", "--fit-intercept/--no-fit-intercept", None, "Whether there is a constant term. [yes]"),
    ("Model", "--missing", "RULE", "Rows with a missing cell: error, drop or fill. auto drops them, or fills "
        "if that would lose over half. [auto]"),
    ("Model", "--loss", "NAME", "squared_error; logistic (two classes); poisson (counts); gamma or "
        "tweedie (amounts above 0, or from 0); huber (resists outliers); quantile; epsilon_insensitive or "
        "squared_epsilon_insensitive. [squared_error, or logistic for a target of two words]"),
    ("Model", "--epsilon", "X", "For huber and the epsilon losses, in the target's units. [auto]"),
    ("Model", "--quantile", "Q", "For --loss quantile. [0.5]"),
    ("Model", "--power", "P", "For --loss tweedie: from 1 (poisson) to 2 (gamma). [1.5]"),
    ("Model", "--alpha", "X", "The penalty's strength; not the learning rate. cv chooses it by "
        "cross-validation, and so does a list such as 0.1,1,10. [0]"),
    ("Model", "--l1-ratio", "X", "The penalty's mix: 0 is ridge, 1 is lasso. [0]"),
    ("Model", "--cv", "N", "The folds that choose alpha: random, or in order of a date column. [5]"),
    ("Model", "--standardize/--no-standardize", None, "Whether the penalty is on standardised terms. "
        "[if alpha is chosen]"),
    ("Model", "--positive", None, "Keep the coefficients at or above 0."),
    ("Descent", "--method", "NAME", "batch, minibatch, sgd, or auto: the fastest. [auto]"),
    ("Descent", "--learning-rate", "RATE", "A number, for the textbook's steps on the raw columns, or a "
        "schedule such as InverseTime:0.1,decay=0.05. The others are Exponential, InversePower, "
        "Staircase, Piecewise and Plateau. [auto]"),
    ("Descent", "--batch-size", "N", "Rows in a mini-batch. [auto]"),
    ("Descent", "--optimizer", "NAME", "plain, momentum, nesterov, adagrad, rmsprop or adam; "
        "with constants, adam:beta1=0.8. [auto]"),
    ("Descent", "--max-iter", "N", "Epochs at most. [1000]"),
    ("Descent", "--tol", "X", "The excess loss to stop at; none runs every epoch. [auto]"),
    ("Descent", "--shuffle/--no-shuffle", None, "Whether each epoch takes a new order. [yes]"),
    ("Descent", "--init", "NAME", "Start from zeros or random. [zeros]"),
    ("Descent", "--random-state", "N", "The seed of every random choice. [0]"),
    ("Descent", "--average", None, "Report the mean of the iterates."),
    ("Descent", "--early-stopping", None, "Stop when the loss on held-out rows stops falling."),
    ("Descent", "--validation-fraction", "X", "The share of rows held out for that. [0.1]"),
    ("Descent", "--n-iter-no-change", "N", "The epochs that it waits. [5]"),
    ("Descent", "--half-life", "ROWS", "If partial_fit later carries the model on, a row's weight "
        "halves after this many more rows. [none]"),
    ("Descent", "--n-jobs", "N", "Threads for the fit. [all]"),
    ("Descent", "--device", "NAME", "cpu or cuda. [cpu]"),
    ("Descent", "--verbose", None, "Always show a progress bar."),
]  # fmt: skip
SETTINGS = tuple(names.partition("/")[0][2:].replace("-", "_") for _, names, _, _ in _SETTINGS)


def settings(*repeatable: str) -> Decorator:
    """An option for each of `SETTINGS`. Values stay text, for `setting`."""
    pairs = zip(SETTINGS, _SETTINGS, strict=True)
    return group(*(option(*details, multiple=name in repeatable) for name, details in pairs))


def setting(name: str, given: str | bool) -> Any:
    """What an option's text means to the estimator."""
    if isinstance(given, bool) or name == "formula":
        return given
    if name == "alpha" and "," in given:
        return tuple(map(_number_or_word, given.split(",")))
    if name in ("learning_rate", "optimizer"):
        return _schedule_or_optimizer(name, given)
    return _number_or_word(given)
