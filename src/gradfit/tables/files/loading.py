"""A table's selected columns, typed and stored for a fit.

The first piece suggests a plan, and rows are stored under that guess while every cell is tallied. Only if the
whole table then decides otherwise, which is rare, is it parsed again.
"""

from collections.abc import Callable
from dataclasses import replace
from itertools import chain

import numpy as np

from gradfit.errors import InputError
from gradfit.tables.cells.notation import MARKS
from gradfit.tables.files import account
from gradfit.tables.files.dataset import Dataset
from gradfit.tables.files.fileset import FileSet
from gradfit.tables.files.planning import Plan, Planner
from gradfit.tables.files.selection import Selection
from gradfit.tables.files.stored import StoredRows, learn_formula, unseen_values
from gradfit.tables.files.storing import Store
from gradfit.tables.kinds.rule import NEARLY_ALL
from gradfit.tables.names import unnamed
from gradfit.tables.notes import unseen_notes
from gradfit.tables.pipeline import check_verdicts
from gradfit.tables.terms.column import Column
from gradfit.tables.terms.gaps import should_fill
from gradfit.tables.terms.schema import Schema
from gradfit.tables.threads import in_order

Progress = Callable[[int], None]

_BYTES_PER_VALUE = 8


def load(files: FileSet, selection: Selection, progress: Progress | None) -> Dataset:
    """The rows to fit, in the selected columns. `progress` is called with the rows read so far."""
    planner = Planner(files, selection)
    plan, fills = None, None
    while True:
        store = _read_all(planner, plan, fills, progress)
        if _leave_out_remarks(planner, store):
            plan, fills = None, None
            continue
        fills = should_fill(selection.missing, selection.model_inputs, store.counts)
        plan = planner.plan(store.findings)
        if _must_parse_otherwise(planner, store):
            continue
        check_verdicts(plan.verdicts[slot] for slot in plan.kept)
        if fills == store.fills and plan.stores_the_same_as(store.plan, store.findings.tallies):
            if store.fault is not None:
                raise InputError(store.fault())
            return _dataset(planner, plan, store)


def _read_all(planner: Planner, plan: Plan | None, fills: bool | None, progress: Progress | None) -> Store:
    """Store every piece under `plan`, with gaps or without. What is None, the first piece suggests."""
    pieces = planner.files.pieces(planner.wanted())
    if (first := next(pieces, None)) is None:
        raise account.no_rows(planner.files)
    opening = planner.tally(first)
    plan, selection = plan or planner.guess(opening), planner.selection
    store = Store(planner, plan, bool(fills))
    first_converted = store.convert(first, opening)
    if fills is None and should_fill(selection.missing, selection.model_inputs, first_converted.counts):
        store = Store(planner, plan, fills=True)
        first_converted = store.convert(first, opening)
    rest = in_order(lambda piece: store.convert(piece, planner.tally(piece)), pieces)
    for converted in chain([first_converted], rest):
        store.add(converted)
        if progress is not None:
            progress(store.rows_read)
    return store


def _leave_out_remarks(planner: Planner, store: Store) -> bool:
    """Leave out remarks and sums beside the table, which would cost it most of its rows. True if any were."""
    if not planner.files.first.has_header:
        return False
    remarks = [
        slot
        for slot, gaps in zip(store.kept, store.gaps.tolist(), strict=True)
        if 2 * gaps > store.rows_read
        and slot in planner.optional
        and planner.requests[slot].name == unnamed(planner.columns[slot])
    ]
    planner.unparsed.update(dict.fromkeys(remarks, "it has no name, and is mostly empty"))
    return bool(remarks)


def _must_parse_otherwise(planner: Planner, store: Store) -> bool:
    """Take back what the readers assumed when they converted bare numbers, if later rows overturn it.

    Those may show another decimal mark; or too many words for typos, or leading zeros, in such a column."""
    tallies = store.findings.tallies
    marks = planner.files.context(planner.wanted()).given(tallies).settled.intersection(MARKS)
    misread = [reader.learn(set(marks)) for reader in planner.files.readers]  # every reader must learn
    known_as_text = len(planner.as_text)
    for slot, tally in enumerate(tallies[: len(planner.selection.inputs)]):
        if "number" in tally.typed and planner.requests[slot].known is None:
            many_words = tally.filled - tally.fits["number"] > (1 - NEARLY_ALL) * store.rows_read
            may_be_codes = tally.shapes["leading zero"] and tally.shapes["digits"] == tally.filled
            if many_words or may_be_codes:
                planner.as_text.add(slot)
    return any(misread) or len(planner.as_text) > known_as_text


def _dataset(planner: Planner, plan: Plan, store: Store) -> Dataset:
    """The dataset of a finished pass, unless it has nothing to fit."""
    files, selection = planner.files, planner.selection
    table_account = _checked_account(planner, plan, store)
    columns, level_codes, column_notes = _stored_columns(planner, plan, store)
    notes = store.notes_on_totals() + column_notes

    inputs = selection.model_inputs
    if inputs is None:
        inputs = _new_schema(files, columns[: store.n_inputs])
        if store.fills:
            inputs = inputs.filled_from(store.column_totals)
            notes += account.filling_notes(selection.missing, store.counts)

    stored, unseen = StoredRows.of(store, selection, level_codes), store.unseen
    schema = selection.model or inputs
    if schema.formula:
        unseen = unseen | unseen_values(schema, stored, store)
    elif selection.formula:
        formula = selection.formula.without(table_account.left_out.keys())
        schema = learn_formula(formula, inputs, stored, store)

    target_names = [files.first.names[at] for at in selection.targets]
    row_values = len(selection.outcome_columns) + schema.row_values + len(schema.carried)
    return Dataset(
        schema=schema,
        target_names=selection.outcomes.target_names(target_names),
        n_rows=store.rows_kept,
        reading=table_account.describe(files, inputs, notes + unseen_notes(unseen)),
        weight_name=files.name_of(selection.weight),
        offset_name=files.name_of(selection.offset),
        row_bytes=_BYTES_PER_VALUE * row_values,
        kept=store.kept_rows,
        read_runs=stored.read,
        unseen=unseen,
    )


def _checked_account(planner: Planner, plan: Plan, store: Store) -> account.Account:
    """What became of the table's rows and columns. It is an error if nothing usable is left."""
    files, selection = planner.files, planner.selection
    names = [request.name for request in planner.requests]
    gaps = {names[slot]: count for slot, count in zip(store.kept, store.gaps.tolist(), strict=True)}
    left_out = selection.left_out | {names[slot]: why for slot, why in plan.left_out.items()}
    result = account.Account(store.rows_read, store.rows_kept, gaps, left_out, store.fills)
    needs_inputs = selection.formula is None or bool(selection.formula.terms)
    result.check_usable(files, store.counts, lacks_inputs=needs_inputs and not store.n_inputs)
    filled_cells = {name: store.rows_read - n_gaps for name, n_gaps in gaps.items()}
    account.check_some_level_is_known(files, store.unseen, filled_cells)
    return result


def _stored_columns(
    planner: Planner, plan: Plan, store: Store
) -> tuple[list[Column], dict[int, np.ndarray], list[str]]:
    """The stored columns with their levels, `StoredRows.level_codes`, and notes on how they were read."""
    columns, level_codes, notes = [], {}, []
    for place, slot in enumerate(store.kept):
        column = plan.verdicts[slot].column or Column(planner.requests[slot].name)
        if (labels := store.findings.labels.get(slot)) is not None:
            levels, level_codes[place] = labels.levels(column.name)
            if store.fills:
                level_codes[place] = np.append(level_codes[place], np.nan)  # at GAP_NUMBER
            column = replace(column, levels=levels) if levels else Column(column.name)
            notes += account.spelling_notes(column, labels.used())
        notes += account.unit_notes(column) + account.kind_notes(column, store.findings.tallies[slot])
        columns.append(column)
    return columns, level_codes, notes


def _new_schema(files: FileSet, inputs: list[Column]) -> Schema:
    """The schema of a new model's inputs, with what it needs to find them in later files.

    Without a header, only a remembered decimal comma tells a later 1,5 from a row of two cells."""
    first = files.first
    if first.has_header:
        return Schema(tuple(inputs), na=files.na)
    if first.options.decimal == "," or first.marks == {","}:
        inputs = [replace(column, format=",") if column.kind == "number" else column for column in inputs]
    return Schema(tuple(inputs), file_width=len(first.names), na=files.na)
