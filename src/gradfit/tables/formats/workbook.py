"""Excel and OpenDocument workbooks, through fastexcel."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

import fastexcel
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gradfit.errors import InputError
from gradfit.tables.cells import arrow
from gradfit.tables.cells.coded import Cells, Typed
from gradfit.tables.cells.text import Text
from gradfit.tables.formats.layout import (
    REPEATED_HEADER,
    Grid,
    Row,
    find_footer,
    find_layout,
    footer_notes,
    sample,
)
from gradfit.tables.formats.source import Options, Parsed, Source
from gradfit.tables.formats.streams import Input
from gradfit.tables.names import listing, shorten
from gradfit.tables.terms.schema import Array


class Workbook(Source):
    """One sheet, held in memory. Rows and columns keep the numbers that the spreadsheet shows."""

    def __init__(self, file: Input, options: Options) -> None:
        super().__init__(file, options)
        with file.open() as stream:
            data = stream.read()
        try:
            self._book = fastexcel.read_excel(data)
            self._sheet, loaded = self._choose_sheet()
            text, numbers = loaded.to_arrow(), self._load(self._sheet, dtypes="float").to_arrow()
        except fastexcel.FastExcelError as error:
            cause = shorten(str(error).splitlines()[0], 100)
            raise InputError(
                f"{file.label} is not a workbook that can be read ({cause}). Unpack a zip archive first."
            ) from None
        self._margin = loaded.selected_columns[0].absolute_index
        self._numbers = [pa.nulls(text.num_rows, pa.float64())] * self._margin + numbers.columns
        self._text = [pa.nulls(text.num_rows, pa.string())] * self._margin
        self._text += map(_all_digits, text.columns, numbers.columns)
        filled = np.flatnonzero(arrow.rows_matching(text.columns, r"\S"))
        self._filled = filled = filled[filled >= options.skip_rows]
        if not len(filled):
            raise self.empty()
        rows = sample(self._rows(filled))
        layout = find_layout(rows, Grid(rows), options.header, unit="row")
        body = filled[filled >= layout.first_line - 1]
        if layout.header is not None and (repeats := self._repeats(layout.header)[body]).any():
            body = body[~repeats]
            layout.notes.append(REPEATED_HEADER)
        footer = find_footer(list(self._rows(body[-max(15, 4000 // len(layout.names)) :])), layout)
        self._body = body[: len(body) - len(footer)]
        self.names, self.has_header, self.row_labels = (
            layout.names,
            layout.header is not None,
            layout.row_labels,
        )
        self.note(layout.notes + footer_notes(footer))

    def _load(self, sheet: str, **settings: Any) -> Any:
        return self._book.load_sheet(
            sheet, header_row=None, schema_sample_rows=None, **{"skip_rows": 0, **settings}
        )

    def _choose_sheet(self) -> tuple[str, Any]:
        """The sheet asked for, or else the first visible one that holds a table with numbers."""
        names, asked = self._book.sheet_names, self.options.sheet
        candidates = names
        if asked is not None:
            candidates = [name for name in names if name.strip().lower() == str(asked).strip().lower()]
            candidates = candidates or [name for at, name in enumerate(names, 1) if str(at) == str(asked)]
            if not candidates:
                raise InputError(
                    f"{self.file.label} has no sheet {asked!r}. Its sheets are {listing(names)}."
                )
        filled = []
        for name in candidates:
            sheet = self._load(name, dtypes="string")
            if sheet.width and sheet.height and (asked is not None or sheet.visible == "visible"):
                filled.append((name, sheet))
                digits = [arrow.matches(c.drop_null(), r"^\W?\d").sum() for c in sheet.to_arrow().columns]
                if sum(count >= 3 for count in digits) >= 2:
                    filled = filled[-1:]
                    break
        if not filled:
            raise self.empty()
        name, sheet = max(filled, key=lambda item: item[1].width * item[1].height)
        others = [other for other in names if other != name] if asked is None else []
        if others := [other for other in others if self._load(other, dtypes="string", n_rows=1).width]:
            self.note(
                [f"Read the sheet {name!r}, not {listing(others)}. --sheet (in Python, sheet=) chooses."]
            )
        return name, sheet

    def _repeats(self, header: Row) -> Array:
        """Which of the sheet's rows are the same as the header."""
        same = np.ones(len(self._text[0]), bool)
        for column, title in zip(self._text, header.cells, strict=True):
            if title and np.count_nonzero(same) > 1:
                same &= arrow.floats(pc.equal(column, column[header.line - 1])) > 0
        return same

    def _rows(self, indices: Iterable[int]) -> Iterator[Row]:
        return (Row(int(at) + 1, [column[int(at)].as_py() or "" for column in self._text]) for at in indices)

    def facts(self) -> dict[str, Any]:
        return {"format": "workbook", "sheet": self._sheet}

    @property
    def _lines(self) -> Array:
        """The sheet's rows that are the table's, from 0."""
        if not self.keeps_empty_rows:
            return self._body
        return np.union1d(self._body, np.setdiff1d(np.arange(self._body[0], self._body[-1]), self._filled))

    def blocks(self, wanted: Sequence[int] | None = None) -> Iterator[pa.Array]:
        if len(self._body):
            yield arrow.from_numpy(self._lines)

    def mentions(self, block: pa.Array, pattern: str) -> Array:
        return arrow.rows_matching([column.take(block) for column in self._text], pattern)

    def parse(
        self, block: pa.Array, wanted: Sequence[int], exact: Collection[int], text: bool = False
    ) -> Parsed:
        cells = [Text(self._text[at].take(block)) if at in exact else self._cells(at, block) for at in wanted]
        table = pa.Table.from_arrays([c.take(block) for c in self._text], self.names) if text else None
        return Parsed(len(block), list(cells), table)

    def _cells(self, at: int, rows: pa.Array) -> Cells:
        text, numbers = Text(self._text[at].take(rows)), arrow.floats(self._numbers[at].take(rows))
        if (
            (np.isnan(numbers) & ~text.blank[text.codes]).any()
            or text.blank.all()
            or not np.isnan(text.booleans).all()
        ):
            return text
        # fastexcel reads the text "1.234" as a number too. Only the cells' own type tells the two apart.
        grouped = arrow.matches(text.clean, r"^-?[1-9]\d{0,2}\.\d{3}$")
        if grouped.any() and (grouped | text.blank | arrow.matches(text.clean, r"^-?\d{1,3}$")).all():
            first, count = int(self._body[0]), int(self._body[-1] - self._body[0]) + 1
            own = self._load(self._sheet, skip_rows=first, n_rows=count, use_columns=[at]).to_arrow()
            if pa.types.is_string(own.schema.types[0]):
                return text
        return Typed("number", numbers)

    def locate(self, block: int, row: int) -> str:
        return f"row {self._lines[row] + 1}"


def _all_digits(text: pa.Array, numbers: pa.Array) -> pa.Array:
    """`text`, in which fastexcel rounds numbers to nine decimals, with every digit put back."""
    rounded = pc.match_substring_regex(text, r"^-?(0|\d+\.\d{4,}|\d+\.\d\d?|\d{1,15})$")
    return pc.coalesce(pc.if_else(rounded, numbers.cast(pa.string()), text), text)
