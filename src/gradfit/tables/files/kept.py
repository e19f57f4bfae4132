"""Which of a table's rows a dataset kept, so that they can be found in the files again."""

import os
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gradfit.errors import InputError
from gradfit.tables.cells.coded import Coded
from gradfit.tables.files.fileset import FileSet, Piece
from gradfit.tables.formats.reader import Wanted
from gradfit.tables.glance import Glance, glance_at
from gradfit.tables.kinds.tally import Origin
from gradfit.tables.spill import Spill
from gradfit.tables.threads import in_order


class _Run(NamedTuple):
    """A piece of a file, and how many rows came before it."""

    origin: Origin
    read_before: int
    kept_before: int
    n_rows: int


class KeptRows:
    """A flag for each row of data in some files. `wanted` is what was read of them."""

    def __init__(self, files: FileSet, wanted: Wanted) -> None:
        self.files = files
        self.n_read = 0
        self._n_kept = 0
        self._wanted = wanted
        self._runs: list[_Run] = []
        self._flags = Spill()

    def add(self, origin: Origin, is_kept: np.ndarray) -> None:
        """Record the next piece."""
        self._runs.append(_Run(origin, self.n_read, self._n_kept, len(is_kept)))
        self._flags.append(is_kept)
        self.n_read += len(is_kept)
        self._n_kept += int(np.count_nonzero(is_kept))

    def flags(self, start: int, stop: int) -> np.ndarray:
        """Say which of the rows read, from `start` to just before `stop`, were kept."""
        if stop > self.n_read:
            raise InputError(f"{self.files.label} has changed since it was read. Scan it again.")
        return self._flags.rows([(start, stop)], 1, bool).ravel()

    def _run_of(self, kept_row: int) -> _Run:
        return self._runs[bisect_right(self._runs, kept_row, key=lambda run: run.kept_before) - 1]

    def find(self, kept_row: int) -> tuple[int, str]:
        """Return a kept row's position among the rows read, and where a user finds it, such as "line 12"."""
        run = self._run_of(kept_row)
        kept = np.flatnonzero(self.flags(run.read_before, run.read_before + run.n_rows))
        row = int(kept[kept_row - run.kept_before])
        label, words = self.files.place(self._wanted, run.origin, row)
        if len(self.files.labels) > 1:  # without its folder, since a report goes to other people
            words += f" of {os.path.basename(label)}"
        return run.read_before + row, words

    def labels(self, column: object) -> Iterator[Coded]:
        """Read any column of the files as labels, piece by piece, in all the rows read."""
        at = self.files.names.resolve(column)
        wanted = Wanted([at], as_labels={at})

        def parse(piece: Piece) -> Coded:
            return self.files.parse(piece, wanted).cells[0].coded()

        return in_order(parse, self.files.pieces(wanted))

    def glance(self, names: Sequence[str], kept_rows: np.ndarray) -> Glance:
        """Read some columns in some kept rows, given in order. The files are parsed only that far."""
        last_run = self._run_of(kept_rows[-1])
        rows = np.flatnonzero(self.flags(0, last_run.read_before + last_run.n_rows))[kept_rows]
        wanted = Wanted(list(map(self.files.first.names.index, names)))
        runs, n_read = [], 0
        try:
            for piece in self.files.pieces(wanted):
                parsed = self.files.parse(piece, wanted)
                runs.append(parsed.cells)
                n_read += parsed.n_rows
                if n_read > rows[-1]:
                    break
        except (InputError, OSError):  # the files have changed or gone, or these columns are not data
            return {}
        found, context = Glance(), self.files.context(wanted)
        if n_read > rows[-1]:
            for name, cells in zip(names, zip(*runs, strict=True), strict=True):
                found |= glance_at(name, cells, rows, context)
        return found
