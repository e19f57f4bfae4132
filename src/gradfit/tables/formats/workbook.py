"""Excel and OpenDocument workbooks, through python-calamine."""

import io
from collections.abc import Iterable, Iterator
from functools import cached_property

import numpy as np
import pyarrow as pa
from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    MergedCellsNotSupported,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from gradfit.errors import InputError
from gradfit.tables.cells import arrow
from gradfit.tables.cells.column import ColumnCells
from gradfit.tables.formats import sheet
from gradfit.tables.formats.footer import find_footer, footer_notes, row_after_break, tail_rows
from gradfit.tables.formats.grid import Grid, Record, sample
from gradfit.tables.formats.outline import REPEATED_HEADER, Outline, find_outline
from gradfit.tables.formats.reader import Facts, Options, Parsed, Reader, Wanted
from gradfit.tables.formats.streams import InputFile
from gradfit.tables.formats.uncalculated import uncalculated_cells
from gradfit.tables.names import listing, shorten

# A sheet holds a table, and not a cover or a list of notes, if two columns have three numbers each.
_MIN_TABLE_COLUMNS = 2
_MIN_TABLE_NUMBERS = 3
_SEARCHED_ROWS = 1000


class Workbook(Reader[list[int]]):
    """One sheet, held in memory. Its one piece is the indices of its rows of data, counted from 0."""

    def __init__(self, file: InputFile, options: Options) -> None:
        super().__init__([file], options)
        with file.open() as stream:
            self._bytes = stream.read()
        try:
            self._book = CalamineWorkbook.from_filelike(io.BytesIO(self._bytes))
            chosen = self._choose_sheet()
        except CalamineError as error:
            raise InputError(
                f"{self.label} is not a workbook that can be read ({shorten(str(error), 100)}). "
                "If it is a zip archive, unpack it first."
            ) from None
        self._sheet_name = chosen.name
        self._values = chosen.to_python(skip_empty_area=False)
        rows = range(options.skip_rows, len(self._values))
        self._filled = [at for at in rows if not all(map(sheet.is_empty, self._values[at]))]
        if not self._filled:
            raise self.empty()
        grid = Grid(sample(self._records(self._filled), options.max_rows))
        outline = find_outline(grid, options.header, unit="row")
        self.names = outline.names
        self.has_header = outline.header is not None
        self.left_out = outline.left_out
        self.point_is_usual = False  # a sheet keeps 1.234 as text mostly when it came from another locale
        self.note(outline.notes)
        self._body = self._find_body(outline)
        self._fill_merged_cells(chosen)

    def _choose_sheet(self) -> CalamineSheet:
        """The sheet asked for; or the first visible one that holds a table, or else the largest."""
        if self.options.sheet is not None:
            return self._load(self._name_of(self.options.sheet))
        sheets = [each for each in self._book.sheets_metadata if each.typ == SheetTypeEnum.WorkSheet]
        loaded = {each.name: self._load(each.name) for each in sheets}
        filled = [each for each in sheets if loaded[each.name].end is not None]
        visible = [loaded[each.name] for each in filled if each.visible == SheetVisibleEnum.Visible]
        if not visible:
            raise self.empty()
        largest = max(visible, key=lambda each: each.width * each.height)
        chosen = next(filter(_holds_a_table, visible), largest)
        if others := [each.name for each in filled if each.name != chosen.name]:
            choice = "--sheet (in Python, sheet=) chooses."
            self.note([f"Read the sheet {chosen.name!r}, not {listing(others)}. {choice}"])
        return chosen

    def _load(self, name: str) -> CalamineSheet:
        try:
            return self._book.get_sheet_by_name(name, load_merged_cells=True)
        except MergedCellsNotSupported:  # in OpenDocument
            return self._book.get_sheet_by_name(name, load_merged_cells=False)

    def _name_of(self, asked: str | int) -> str:
        """The sheet with that name, in any case, or else at that position."""
        names = self._book.sheet_names
        by_name = [name for name in names if name.strip().lower() == str(asked).strip().lower()]
        by_position = [name for position, name in enumerate(names, 1) if str(position) == str(asked)]
        if not by_name and not by_position:
            raise InputError(f"{self.label} has no sheet {asked!r}. Its sheets are {listing(names)}.")
        return (by_name or by_position)[0]

    def _records(self, rows: Iterable[int]) -> Iterator[Record]:
        return (Record(at + 1, [sheet.as_number_text(value) for value in self._values[at]]) for at in rows)

    def _find_body(self, outline: Outline) -> list[int]:
        """The rows of data: below the header, without its repeats, and above the footer."""
        body = [at for at in self._filled if at >= outline.first_line - 1]
        if outline.header is not None:
            header = self._values[outline.header.line - 1]
            different = [at for at in body if self._values[at] != header]
            if len(different) < len(body):
                self.note([REPEATED_HEADER])
            body = different
        footer = find_footer(list(self._records(body[-tail_rows(outline) :])), outline)
        self.note(footer_notes(footer))
        return body[: len(body) - len(footer)]

    def _fill_merged_cells(self, chosen: CalamineSheet) -> None:
        """A label that is merged down over several rows is stored in the first alone, but belongs to all."""
        try:
            merged = chosen.merged_cell_ranges
        except MergedCellsNotSupported:
            return
        body = set(self._body)
        for (top, column), (bottom, _) in merged:
            if top in body and column < len(self._values[top]):
                for row in self._values[top + 1 : bottom + 1]:
                    row[column] = self._values[top][column]

    def facts(self) -> Facts:
        return {"format": "workbook", "sheet": self._sheet_name}

    def _rows(self, wanted: Wanted) -> list[int]:
        rows = self._body
        if wanted.every_row and rows:
            empty = set(range(rows[0], rows[-1])).difference(self._filled)
            rows = sorted(empty.union(rows))
        return rows[: self.options.max_rows]

    def pieces(self, wanted: Wanted) -> Iterator[list[int]]:
        if self._body:
            yield self._rows(wanted)

    def _column(self, at: int, rows: list[int]) -> list[sheet.Value]:
        return [self._values[row][at] for row in rows]

    def parse(self, number: int, content: list[int], wanted: Wanted) -> Parsed:
        cells = [self._cells(at, content, at in wanted.as_labels) for at in wanted.columns]
        if not wanted.text:
            return Parsed(len(content), cells)
        columns = (self._column(at, content) for at in range(len(self.names)))
        text = [arrow.strings(list(map(sheet.as_written, values))).cast(pa.string()) for values in columns]
        return Parsed(len(content), cells, pa.Table.from_arrays(text, self.names))

    def _cells(self, at: int, rows: list[int], as_labels: bool) -> ColumnCells:
        values = self._column(at, rows)
        if "" in values:
            self._explain_gaps(at, rows)
        if as_labels:
            return sheet.written_cells(values)
        if sheet.holds_times(values):
            self.note([f"Column {self.names[at]!r} holds amounts of time, which were read as seconds."])
        return sheet.column_cells(values)

    @cached_property
    def _uncalculated(self) -> dict[int, list[tuple[int, str]]]:
        return uncalculated_cells(self._bytes, self._sheet_name)

    def _explain_gaps(self, at: int, rows: list[int]) -> None:
        cells = [name for row, name in self._uncalculated.get(at, []) if rows[0] <= row <= rows[-1]]
        if cells:
            self.gap_causes[at] = (
                f"Column {self.names[at]!r} has formulas with no saved value, from {cells[0]} on. "
                "They count as missing. To calculate them, open and save the workbook in a spreadsheet."
            )
            self.note([self.gap_causes[at]])

    def locate(self, number: int, row: int, wanted: Wanted) -> str:
        return f"row {self._rows(wanted)[row] + 1}"

    def rows_above_break(self, number: int, row: int, wanted: Wanted) -> int | None:
        rows = self._rows(wanted)
        return row_after_break(np.diff(rows, prepend=rows[0]) > 1, row)

    def mentions(self, number: int, content: list[int], wanted: Wanted, pattern: str) -> np.ndarray:
        lines = [" ".join(value for value in self._values[at] if isinstance(value, str)) for at in content]
        return arrow.matches(arrow.strings(lines), pattern)


def _holds_a_table(candidate: CalamineSheet) -> bool:
    numeric_columns = 0
    for column in zip(*candidate.to_python(nrows=_SEARCHED_ROWS), strict=True):
        words = arrow.strings([sheet.as_written(value) for value in column])
        if arrow.matches(words, r"^\W?\d").sum() >= _MIN_TABLE_NUMBERS:
            numeric_columns += 1
        if numeric_columns >= _MIN_TABLE_COLUMNS:
            return True
    return False
