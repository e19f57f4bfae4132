"""Rows that add up others are not data, and rows that only look so are."""

import numpy as np
import pandas as pd
import pytest

from gradfit import InputError

RNG = np.random.default_rng(0)
SALES = pd.DataFrame(
    {"town": np.repeat(["East", "North", "West"], [7, 1, 12]), "x": RNG.integers(1, 90, 20)}
).assign(y=RNG.normal(50, 60, 20).round(2))


def added_up(table, label, above=False, grand=False):
    def total(rows, name):
        return pd.DataFrame([{"town": name, "x": rows.x.sum(), "y": rows.y.sum().round(2)}])

    step = -1 if above else 1
    groups = [[rows, total(rows, label.format(town))][::step] for town, rows in table.groupby("town")]
    parts = [[part for group in groups for part in group], [total(table, "Grand Total")] * grand][::step]
    return pd.concat([*parts[0], *parts[1]])


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
@pytest.mark.parametrize("grand", [False, True])
@pytest.mark.parametrize("above", [False, True])
@pytest.mark.parametrize("label", ["{} Total", "Subtotal", "Summe {}"])
def test_subtotals_are_skipped_even_if_their_labels_are_not_used(load, tmp_path, label, above, grand, suffix):
    sheet, path = added_up(SALES, label, above, grand), tmp_path / f"sales.{suffix}"
    (sheet.to_csv if suffix == "csv" else sheet.to_excel)(path, index=False)
    data, _, y = load(path, use="x")
    assert y.tolist() == SALES.y.tolist()
    assert (data.reading["rows_read"], data.reading["rows_dropped"]) == (20, 0)
    assert "adds up other rows" in " ".join(data.reading["notes"])
    assert load(path)[0].schema.columns[0].levels == ("East", "North", "West")


@pytest.mark.parametrize("offset", [{"offset": "base"}, {"formula": "~ x + offset(base)"}], ids=str)
def test_subtotals_are_found_beside_an_offset_that_does_not_add_up(load, offset):
    text = added_up(SALES, "{} Total").assign(base=0.5).to_csv(index=False)
    assert load(text, use="x", **offset)[2].tolist() == (SALES.y - 0.5).tolist()


def test_subtotals_need_no_label_where_every_column_adds_up(load):
    table = SALES[SALES.town != "North"]
    assert load(added_up(table, "").drop(columns="town").to_csv(index=False))[2].tolist() == table.y.tolist()


def test_a_row_with_a_gap_still_counts_toward_its_subtotal(load):
    table = SALES.assign(x=SALES.x.mask(SALES.index == 2))
    data, _, y = load(added_up(table, "{} Total").to_csv(index=False))
    assert (y.tolist(), data.reading["missing"]) == (table.dropna().y.tolist(), {"x": 1})


def test_subtotals_in_a_long_file_are_refused(load, small_blocks):
    table = pd.concat([SALES.assign(town=f"t{at:02}") for at in range(30)])
    with pytest.raises(InputError, match=r"totals among the rows, from line 22 .*Remove them"):
        load(added_up(table, "{} Total").to_csv(index=False))


@pytest.mark.parametrize(
    "text",
    [
        "brand,y\nShell,5\nTotal,5\nBP,7\nTotal,4\nBP,3\nTotal,9\nShell,2\n",
        "x,y\n" + "1,2\n2,4\n3,6\n" * 4,
        "x,y\n1,1\n2,4\n3,5\n4,4\n5,7\n",
    ],
)
def test_rows_that_add_up_by_chance_are_kept(load, text):
    assert load(text)[0].n_rows == text.count("\n") - 1


def test_small_counts_are_never_taken_for_totals(load):
    rng = np.random.default_rng(1)
    for _ in range(150):
        table = pd.DataFrame(rng.integers(0, 4, (rng.integers(5, 15), 2)), columns=["x", "y"])
        assert load(table.to_csv(index=False))[0].n_rows == len(table)
