"""Workbooks, typed formats such as Parquet, and LIBSVM."""

import datetime
import gzip
import pickle

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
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
    features, columns = data.block_parts([(150, 392), (0, 9), (5, 6), (3, 3)])
    assert (data.n_rows, data.schema.sparse) == (392, width > 1000)
    assert np.array_equal(dense(features), X[rows])
    assert np.array_equal(columns["y"][0], y[rows])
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
    data = gradfit.scan(save(content[form])).select("label", use="x1", weight="x1")
    X, columns = data.block_parts([(0, 3)])
    assert X.ravel().tolist() == columns["weight"].tolist() == [1, 5, 3]


def edited(path, change):
    book = openpyxl.load_workbook(path)
    change(book)
    book.save(path)
    return path


def test_durations_and_times_of_day_are_seconds(workbook, load):
    hours = [0, 5.5, 23, 36, 1400]
    rows = [
        [datetime.timedelta(hours=h), min(h, 36) / 24, datetime.time(at, 30), at]
        for at, h in enumerate(hours)
    ]

    def as_clock(book):
        for cell in book["data"]["B"]:
            cell.number_format = "h:mm"

    path = edited(workbook(data=[["worked", "clock", "start", "y"], *rows]), as_clock)
    data, X, _ = load(path)
    assert (X / 3600).T.tolist() == [hours, [0, 5.5, 23, 36, 36], [0.5, 1.5, 2.5, 3.5, 4.5]]
    assert "read as seconds" in data.reading["notes"][0]
    assert next(gradfit.scan(path).rows(data.schema)).cells["worked"][4].as_py() == "1400:00:00"


def test_a_merged_label_fills_its_rows_and_no_others(workbook, load):
    rows = [["north", 1, 2], [None, 5, 3], [None, 2, 9], ["south", 7, 1], [None, 4, 4], [None, 3, 8]]
    path = workbook(data=[["region", "x", "y"], *rows])
    data, X, _ = load(
        edited(path, lambda book: [book["data"].merge_cells(cells) for cells in ("A2:A4", "A5:A6")])
    )
    assert (X[:, 0].tolist(), data.reading["missing"]) == ([0, 0, 0, 1, 1], {"region": 1})


def test_a_new_kind_of_error_is_a_gap_on_any_sheet(workbook, load):
    def spill(book):
        for cell in (book["other"]["A1"], book["data"]["A3"]):
            cell.value = "#SPILL!"
            cell.data_type = "e"

    path = workbook(other=[["a"]], data=[["x", "y"], [1, 2], [9, 9], [5, 3], [2, 7]])
    assert load(edited(path, spill))[2].tolist() == [2, 3, 7]


def test_formulas_that_were_never_calculated_are_named(workbook, load):
    path = workbook(cover=[["a"]], data=[["x", "z", "y"], *([x, f"=A{x}*2", x % 3] for x in range(2, 8))])
    with pytest.raises(InputError, match="'z' has formulas with no saved value, from B2"):
        load(path, "z")
    assert "formulas with no saved value" in " ".join(load(path)[0].reading["notes"])


def test_a_second_table_on_a_sheet_is_met_with_max_rows(workbook, load):
    rows = [[x, x * x % 7] for x in range(30)]
    with pytest.raises(InputError, match="--max-rows 30 "):
        load(workbook(data=[["x", "y"], *rows, [], ["Yearly"], ["year", "sum"], *rows[:5]]))


SHOPS = pd.DataFrame(
    {
        "x": [1.5, 2.5, np.nan, 4.5, 8.0, 3.0],
        "size": pd.Categorical(["small", "large", "small", "small", "large", None], ["small", "large"]),
        "day": pd.date_range("1970-01-01", periods=6),
        "y": [3.0, 1, 4, 1, 5, 9],
    }
)
ARFF = """% shops
@RELATION shops
@attribute x numeric
@attribute size {small,large}
@attribute day date "yyyy-MM-dd"
@attribute y real
@data
"""


@pytest.mark.parametrize(
    "write",
    [
        lambda path: SHOPS.to_feather(path),
        lambda path: SHOPS.to_stata(path, write_index=False),
        lambda path: SHOPS.to_stata(path, write_index=False, version=118),
        lambda path: path.write_text(ARFF + SHOPS.to_csv(index=False, header=False, na_rep="?")),
    ],
    ids=["feather", "stata", "later stata", "arff"],
)
def test_other_typed_formats_keep_their_types(load, tmp_path, write):
    write(path := tmp_path / "shops")
    data, X, y = load(path)
    assert data.schema.feature_names == ("x", "size[large]", "day")
    assert (X.tolist(), y.tolist()) == ([[1.5, 0, 0], [2.5, 1, 1], [4.5, 0, 3], [8, 1, 4]], [3, 1, 1, 5])
    assert sum(len(batch.cells) for batch in gradfit.scan(path).rows(data.schema)) == 6
    path.write_bytes(path.read_bytes()[:60])
    with pytest.raises(InputError):
        load(path)


def test_a_parquet_folder_is_one_table_with_its_keys_as_columns(load, tmp_path):
    table = pd.DataFrame(
        {"x": [1.0, 5, 2, 9], "zip": ["02139", "10001"] * 2, "year": [2020, 2020, 2021, 2021]}
    )
    table.assign(y=range(4)).to_parquet(tmp_path / "t", partition_cols=["year", "zip"])
    (tmp_path / "t" / "_SUCCESS").touch()
    data, X, y = load(tmp_path / "t")
    assert data.schema.feature_names == ("x", "year", "zip[10001]")
    assert X[np.argsort(y)].tolist() == [[1, 2020, 0], [5, 2020, 1], [2, 2021, 0], [9, 2021, 1]]
    assert load(tmp_path / "t" / "year=2020" / "zip=02139")[2].tolist() == [0]


def test_a_parquet_folder_may_store_its_keys_in_its_files_too(load, tmp_path):
    pl.DataFrame({"site": [*"abab"], "y": [1, 5, 2, 9]}).write_parquet(tmp_path / "t", partition_by="site")
    assert load(tmp_path / "t")[0].schema.feature_names == ("site[b]",)


def test_any_other_folder_is_refused(save, tmp_path):
    with pytest.raises(InputError, match="no Parquet file"):
        gradfit.scan(tmp_path)
    save("x,y\n1,2\n")
    with pytest.raises(InputError, match="Name the files"):
        gradfit.scan(tmp_path)


def test_zstd_is_unpacked(load):
    packed = pa.compress(b"x,y\n" + b"1,2\n5,3\n" * 50_000, "zstd", asbytes=True)
    data = load(packed)[0]
    assert (data.n_rows, data.reading["compression"]) == (100_000, "zstd")
    with pytest.raises(InputError, match="Cannot read"):
        load(packed[:-5])


@pytest.mark.parametrize(
    "content",
    [
        np.random.default_rng(0).bytes(5000),
        np.arange(500.0).tobytes(),
        np.arange(500, dtype=np.int32).tobytes(),
        pickle.dumps(SHOPS),
        gzip.compress(pickle.dumps(SHOPS)),
        b"%PDF-1.7\n1 0 obj\n",
        b"SQLite format 3\0\x10\0\x01\x01" + bytes(4000) + b"table",
    ],
    ids=["noise", "doubles", "integers", "pickle", "packed pickle", "pdf", "sqlite"],
)
def test_any_other_binary_file_is_called_one(load, content):
    with pytest.raises(InputError, match="is a binary file"):
        load(content)


def write_parts(folder, *parts):
    folder.mkdir(parents=True)
    for number, part in enumerate(parts):
        pd.DataFrame(part).to_parquet(folder / f"part.{number}.parquet")
    return folder


@pytest.mark.parametrize(
    "first",
    [{"x": [7]}, {"x": np.float32([7])}, {"x": [None]}, {}],
    ids=["integer", "single", "empty", "absent"],
)
def test_a_folders_first_file_does_not_narrow_the_columns_of_the_others(load, tmp_path, first):
    folder = write_parts(tmp_path / "t", {**first, "y": [1]}, {"x": [0.1, 2.7], "y": [2.5, 3.5]})
    _, X, y = load(folder)
    assert (X[-2:, 0].tolist(), y[-2:].tolist()) == ([0.1, 2.7], [2.5, 3.5])


def test_a_folder_whose_files_disagree_on_a_type_names_the_column(tmp_path):
    with pytest.raises(InputError, match=r"disagree.*shop"):
        gradfit.scan(write_parts(tmp_path / "t", {"shop": [1]}, {"shop": ["a"]}))


@pytest.mark.parametrize("name", ["t", "./t/", "t/../t"])
def test_a_folders_rows_come_in_the_order_of_its_numbered_parts(tmp_path, monkeypatch, name):
    write_parts(tmp_path / "t" / "site=4", *({"x": [n * n], "y": [n]} for n in range(12)))
    monkeypatch.chdir(tmp_path)
    X, columns = gradfit.scan(name).select("y").block_parts([(0, 12)])
    assert (X[:, 1].tolist(), columns["y"][0].tolist()) == ([4] * 12, list(range(12)))


def test_a_folder_that_gains_a_file_after_the_scan_is_refused(tmp_path):
    part = {"x": [1, 2], "y": [3, 5]}
    table = gradfit.scan(write_parts(tmp_path / "t", part))
    pd.DataFrame(part).to_parquet(tmp_path / "t" / "later.parquet")
    with pytest.raises(InputError, match="Scan it again"):
        table.select("y")


TOWNS = """@relation 'the towns'
@attribute\t"floor area"\tINTEGER [0, 99] % square metres
@attribute town { Köln , 'New York', "St John's", '50%, or so'}
@attribute agent string
@attribute y numeric

@data
1,Köln,a,10
% sold twice
2, 'New York' ,'b c',20
3\t'St John\\'s'\ta\t30 % a guess
?,Köln,a,0
5,"50%, or so","b c",40
"""


def test_arff_is_read_with_any_quotes_padding_and_comments(load):
    data, X, y = load(TOWNS)
    assert list(data.schema.columns[1].levels) == ["Köln", "New York", "St John's", "50%, or so"]
    assert data.schema.names == ("floor area", "town", "agent")
    assert X.tolist() == [[1, 0, 0, 0, 0], [2, 1, 0, 0, 1], [3, 0, 1, 0, 0], [5, 0, 0, 1, 1]]
    assert y.tolist() == [10, 20, 30, 40]


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("?,Köln,a,0", "1,Bonn,a,0", "line 12 .*'Bonn' is not a declared level of 'town'"),
        ("?,Köln,a,0", "1,Köln,,0", "line 12 .*its cells 3"),
        ("?,Köln,a,0", "one,Köln,a,0", "line 12 .*'one'"),
        ("?,Köln,a,0", "{0 1, 3 7}", "line 12 .*sparse"),
        ("agent string", "agent relational", "line 4 .*an attribute needs"),
        ("agent string", "", "line 4 .*an attribute needs"),
    ],
)
def test_a_bad_line_of_arff_is_named(load, right, wrong, message):
    with pytest.raises(InputError, match=message):
        load(TOWNS.replace(right, wrong))


def test_text_in_a_workbook_that_may_have_thousands_points_is_not_guessed(load, workbook):
    path = workbook(sales=[["x", "y"], [1, "283.200"], [5, "333.600"], [2, "97.000"]])
    with pytest.raises(InputError, match="--decimal"):
        load(path)
    assert load(path, options={"decimal": ","})[2].tolist() == [283_200, 333_600, 97_000]


@pytest.mark.parametrize("width", [3, 2000])
def test_several_libsvm_files_each_number_their_own_rows(save, width):
    first = save(f"1 1:1 {width}:1\n2 1:2\n3 1:4\n", "first.txt")
    table = gradfit.scan([first, save("4 1:3\n5 1:nan\n6 1:1 2:-1\n", "second.txt")])
    with pytest.raises(InputError, match=r"row 2 of \S*second\.txt|second\.txt has a missing value in row 2"):
        table.select("label", missing="error")
    with pytest.raises(
        InputError, match=r"row 3 of \S*second\.txt|second\.txt has a negative weight in row 3"
    ):
        table.select("label", weight="x2")
    kept = table.select("label").kept
    assert [kept.find(2), kept.find(4)] == [(2, "row 3 of first.txt"), (5, "row 3 of second.txt")]
