"""The messages for a column that no reading fits. Finding a cell's line is slow, so they are made late."""

from gradfit.tables.cells.typed import Kind
from gradfit.tables.kinds.context import Context
from gradfit.tables.kinds.tally import Example, Tally
from gradfit.tables.names import shorten
from gradfit.tables.terms.column import Column

_PLURALS = {"number": "numbers", "date": "dates", "boolean": "booleans", "category": "categories"}
_SHOWN = 3  # cells in one message


def wrong_type(column: Column, found: Kind) -> str:
    return f"Column {column.name!r} should hold {_PLURALS[column.kind]}, but holds {_PLURALS[found]}."


def misfit(column: Column, examples: list[Example], context: Context, may_be_labels: bool) -> str:
    cells = ", ".join(map(context.show, examples[:_SHOWN]))
    if len(examples) > _SHOWN:
        cells += " and more"
    remedy = "Correct or empty such cells"
    if may_be_labels:
        remedy += ", or name the column in --categorical (in Python, categorical=) if they are labels"
    message = f"Column {column.name!r} should hold {_PLURALS[column.kind]}, but has {cells}. {remedy}."
    first = examples[0]
    if advice := context.advise(first.origin, first.row):
        return f"{message} {advice}"
    if context.has_options:
        word = shorten(first.word.strip())
        return f"{message} If {word} means no value, add --na {word} (in Python, na=)."
    return message


def mixed_units(column: Column, tally: Tally, context: Context) -> str:
    cells = ", ".join(map(context.show, list(tally.units.values())[:_SHOWN]))
    trained = f" with the {column.unit!r} of training" if column.unit else ""
    return f"Column {column.name!r} mixes units{trained}: {cells}. Write all its numbers in one unit."


def mixed_formats(column: Column, form: str, tally: Tally, context: Context) -> str:
    if column.kind == "number":
        rule, asked = f"the decimal mark {form!r}", context.decimal
    else:
        rule, asked = f"the order {form}", context.date_order
    source = "that was asked for" if asked else "of its other cells"
    return (
        f"In column {column.name!r}, {context.show(tally.misfits[form])} does not fit {rule} {source}. "
        f"Write all its {_PLURALS[column.kind]} one way."
    )


def ambiguous(column: Column, clash: Example, formats: list[str], context: Context) -> str:
    if column.kind == "number":
        doubt, option = "may have a decimal mark or a thousands separator", "decimal"
    else:
        doubt, option = "is a date in several orders", "date_format"
    remedy = "Convert the column before passing it."
    if context.has_options:
        flags = " or ".join(f"--{option.replace('_', '-')} {form}" for form in formats)
        remedy = f"Say which with {flags} (in Python, {option}={formats[0]!r})."
    return f"In column {column.name!r}, {context.show(clash)} {doubt}, and nothing settles it. {remedy}"
