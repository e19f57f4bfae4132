"""Workbooks, Parquet and LIBSVM."""

import datetime

import numpy as np
import openpyxl
import pandas as pd
import pytest
import scipy.sparse
from sklearn.datasets import dump_svmlight_file

import gradfit
from gradfit import InputError


@pytest.fixture
def workbook(tmp_path):
    def write(**sheets):
        book = openpyxl.Workbook()
        book.remove(book.active)
        for name, rows in sheets.items():
            sheet = book.create_sheet(name)
            for row in rows:
                sheet.append(row)
        book.save(tmp_path / "book.xlsx")
        return tmp_path / "book.xlsx"

    return write


def test_a_sheet_keeps_every_digit_among_titles_gaps_and_totals(workbook, load):
    values = [1 / 3, 2.5e-12, 1.234, 1e22]
    rows = [[None, v, datetime.date(1970, 1, d), d % 2 == 0, d, v] for d, v in enumerate(values, 1)]
    rows[0][5] = "$5"
    header = [None, "x", "day", "even", "y", "mixed"]
    sheet = [
        ["Report"],
        [],
        header,
        *rows[:2],
        [],
        *rows[2:],
        [None, "n/a", *rows[1][2:]],
        ["Total", 9, None, None, 9],
    ]
    data, X, y = load(workbook(notes=[["Read me"]], data=sheet), 5)
    assert X.T.tolist() == [values, [0, 1, 2, 3], [0, 1, 0, 1], [5, *values[1:]]]
    assert y.tolist() == [1, 2, 3, 4]
    assert (data.reading["sheet"], data.reading["missing"]) == ("data", {"x": 1})


def test_a_sheets_text_is_told_from_its_numbers(workbook, load):
    rows = [["text", "number", "y"], ["1.234", 1.234, "0,5"], ["2.500", 2.501, "1,5"]]
    assert load(workbook(data=rows))[1].tolist() == [[1234, 1.234], [2500, 2.501]]


def test_a_sheet_is_chosen_by_name_or_position(workbook, load):
    path = workbook(one=[["x", "y"], [1, 2]], two=[["x", "y"], [3, 4], [], ["5x5", 6]])
    assert load(path, options={"sheet": "One"})[2] == [2]
    with pytest.raises(InputError, match=r"'5x5' \(row 4"):
        load(path, options={"sheet": 2})
    with pytest.raises(InputError, match="Its sheets are 'one', 'two'"):
        gradfit.scan(path, sheet="three")


def test_parquet_reads_like_the_same_csv(tmp_path, load):
    frame = pd.DataFrame(
        {
            "day": pd.date_range("2024-01-01", periods=5),
            "town": pd.Categorical(["a", "b", None, "a", "b"]),
            "open": [True, False, True, None, True],
            "shop": [2**60, 2**60 + 1, 2**60, 2**60, 2**60],
            "y": [1, 2, 3, 4, 5],
        },
        index=[4, 9, 2, 7, 1],
    )
    frame.to_parquet(tmp_path / "t.parquet")
    data, X, y = load(tmp_path / "t.parquet", categorical="shop")
    text, expected, _ = load(frame.to_csv(), categorical="shop")
    assert data.schema == text.schema
    assert X.shape == (3, 4)
    assert np.array_equal(X, expected)
    assert y.tolist() == [1, 2, 5]


@pytest.mark.parametrize(("width", "zero_based"), [(8, False), (8, True), (3000, False)])
@pytest.mark.usefixtures("small_blocks")
def test_libsvm_matches_what_scikit_learn_wrote(tmp_path, dense, width, zero_based):
    rng = np.random.default_rng(0)
    X = scipy.sparse.random_array((200, width), density=3 / width, rng=rng).toarray().round(6)
    X[0, [0, -1]], y = 1, rng.normal(size=200).round(6)
    y[[0, 7, 8, 199]] = np.nan
    path = str(tmp_path / "t.svm")
    dump_svmlight_file(
        X, np.nan_to_num(y, nan=77), path, zero_based=zero_based, comment="hi", query_id=[1] * 200
    )
    (tmp_path / "t.svm").write_text((tmp_path / "t.svm").read_text().replace("\n77 ", "\nnan "))
    data = gradfit.scan([path, path]).select("label")
    rows = np.tile(np.flatnonzero(~np.isnan(y)), 2)[np.r_[150:392, 0:9, 5:6]]
    chunk = data.read([(150, 392), (0, 9), (5, 6), (3, 3)])
    assert (data.n_rows, data.schema.sparse) == (392, width > 1000)
    assert np.array_equal(dense(chunk.X), X[rows])
    assert np.array_equal(chunk.y[0], y[rows])
    assert np.array_equal(np.vstack([dense(batch.X) for batch in gradfit.scan(path).rows(data.schema)]), X)


def test_a_later_libsvm_file_may_mention_other_indices(save, dense):
    schema = gradfit.scan(save("1 1:2 3:4\n2 2:1\n")).select("label").schema
    (batch,) = gradfit.scan(save("0 2:5 0:9\n0\n0 1:1\n")).rows(schema)
    assert dense(batch.X).tolist() == [[0, 5, 0], [0, 0, 0], [1, 0, 0]]


@pytest.mark.parametrize("line", ["1 1:x", "1 1:2 1:3", "1 2", "1 1:", "1 99999999999:1", "1 1:inf"])
def test_a_broken_libsvm_line_is_named(save, line):
    with pytest.raises(InputError, match="line 4 "):
        gradfit.scan(save(f"1 1:2\n\n2 2:1\n{line}\n3 1:1\n"))


def test_a_sheet_with_margins_joins_a_file_without(tmp_path, save):
    table = pd.DataFrame({"x": [1, 5, 2, 9], "y": [2, 3, 7, 1]})
    table.to_excel(tmp_path / "more.xlsx", startcol=2, index=False)
    assert gradfit.scan([save(table.to_csv(index=False)), tmp_path / "more.xlsx"]).select("y").n_rows == 8


def test_parquet_decodes_only_the_columns_in_use(load, tmp_path):
    path = tmp_path / "table.parquet"
    pd.DataFrame({"spoilt": [0.5, 0.25], "x.a": [1.0, 2.0], "y": [3.0, 4.0]}).to_parquet(path)
    path.write_bytes(b"PAR1\x15" + b"\xff" * 12 + path.read_bytes()[17:])
    assert load(path, drop="spoilt")[1].tolist() == [[1], [2]]
    with pytest.raises(InputError):
        load(path)


def test_a_sheet_may_repeat_its_header(load, tmp_path):
    rows = [["x", "y"], [1, 2], [5, 3], ["x", "y"], [2, 7], [9, 1]]
    pd.DataFrame(rows).to_excel(tmp_path / "pages.xlsx", header=False, index=False)
    assert load(tmp_path / "pages.xlsx")[2].tolist() == [2, 3, 7, 1]


@pytest.mark.parametrize("form", ["csv", "parquet", "libsvm"])
def test_an_input_can_be_the_weight_too(save, form):
    table = pd.DataFrame({"label": [2.0, 4.0, 7.0], "x1": [1.0, 5.0, 3.0]})
    content = {
        "csv": table.to_csv(index=False),
        "parquet": table.to_parquet(),
        "libsvm": "2 1:1\n4 1:5\n7 1:3\n",
    }
    X, _, w = gradfit.scan(save(content[form])).select("label", use="x1", weight="x1").read([(0, 3)])
    assert X.ravel().tolist() == w.tolist() == [1, 5, 3]
