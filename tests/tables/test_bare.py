"""The compiled parser gives Python's own floats, or declines."""

import random

import numpy as np
import pytest

from gradfit import InputError
from gradfit.tables.formats import delimited
from gradfit.tables.formats.bare import read_bare


def one(cell):
    rows = read_bare(f"padding,{cell}\n".encode(), ",", ".", 2, [1])
    return None if rows is None else float(rows[0, 0])


@pytest.mark.parametrize("style", ["{!r}", "{:.18e}", "{:.6f}", "{:.0f}", "{:+.8f}", "{:.16f}", "{:G}"])
def test_every_bit_is_right(style):
    rng = np.random.default_rng(0)
    powers = rng.integers(-8, 2, 60_000) if "f" in style else rng.choice(np.r_[-240:14, 30:240], 60_000)
    cells = [style.format(value) for value in (rng.normal(size=60_000) * 10.0**powers).tolist()]
    text = "".join(f"{a};skip;{b}\r\n" for a, b in zip(cells[::2], cells[1::2], strict=True))
    rows = read_bare(text.replace(".", ",").encode(), ";", ",", 3, [2, 0])
    assert rows[:, ::-1].tobytes() == np.array([float(cell) for cell in cells]).tobytes()


def test_any_cell_is_read_as_python_reads_it_or_declined():
    rng, read = random.Random(0), 0
    pieces = [*"0123456789", *".-+eE x:/", "000000", "9999999", "12345678", "\xff"]
    for _ in range(20_000):
        cell = "".join(rng.choices(pieces, k=rng.randint(1, 8)))
        if (value := one(cell)) is not None:
            assert value == float(cell)
            read += 1
    assert read > 3000


@pytest.mark.parametrize(
    "cell", ["9007199254740993", "1e400", "1e-320", "1" * 20, "1,2", "-", "1e", "NA1", '"1"']
)
def test_halfway_cases_and_all_else_are_declined(cell):
    assert one(cell) is None


@pytest.mark.usefixtures("small_blocks")
def test_a_file_reads_the_same_on_the_fast_path(load, monkeypatch):
    monkeypatch.setattr(delimited, "COMPILED_BYTES", 0)
    values = np.random.default_rng(0).normal(size=(900, 3))
    lines = [",".join(map(repr, row)) for row in values.tolist()]
    lines[300:300] = ["1,,2", "NA,1,2"]
    lines[600:600] = ["", ",,", "1,null,2"]
    data, X, y = load("y,a,b\n" + "\n".join(lines))
    assert np.array_equal(np.column_stack([y, X]), values)
    assert data.reading["missing"] == {"a": 2, "y": 1}
    with pytest.raises(InputError, match="line 802 has 4 cells"):
        load("y,a,b\n" + "\n".join([*lines[:800], "1,2,3,4", "1,2"]))
