"""The typing rule, which is the same for a file and for a frame's text."""

import csv
import datetime
import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from gradfit import InputError
from gradfit.tables.frames import encode, schema_and_features

pytestmark = pytest.mark.filterwarnings("ignore::gradfit.DataWarning")

FUZZ = settings(
    max_examples=150, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)


def day(*parts):
    return (datetime.datetime(*parts) - datetime.datetime(1970, 1, 1)) / datetime.timedelta(days=1)


def as_file(cells, separator="\t"):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([("x", "y"), *((c, i % 7) for i, c in enumerate(cells))])
    return text.getvalue()


@pytest.fixture(params=["file", "frame"])
def typed(request, load, dense):
    def read(cells):
        if request.param == "file":
            data, X, _ = load(as_file(cells))
            return data.schema.columns[0], X
        frame = pd.DataFrame({"x": cells})
        schema, X = schema_and_features(frame)
        np.testing.assert_array_equal(dense(encode(frame, schema)), dense(X))
        return schema.columns[0], dense(X)

    return read


JANUARY = [day(2024, 1, 31), day(2024, 1, 2)]


@pytest.mark.parametrize(
    ("cells", "kind", "values"),
    [
        (["1", "2", "2.6"], "number", [1, 2, 2.6]),
        (["(1.5)", "2-", "−3", "+.5", "5.", "１２"], "number", [-1.5, -2, -3, 0.5, 5, 12]),
        (["-$1,234.50", "$-2", "($3)", "$ (4)", "7"], "number", [-1234.5, -2, -3, -4, 7]),
        (["1,234", "950"], "number", [1234, 950]),
        (["1.234", "2.500"], "number", [1.234, 2.5]),
        (["1.234", "2,5"], "number", [1234, 2.5]),
        (["0,125", "1,250"], "number", [0.125, 1.25]),
        (["12,34,567", "1,000"], "number", [1234567, 1000]),
        (["12.5%", "7 %", "0"], "number", [0.125, 0.07, 0]),
        (["3 kg", "4.5 KG"], "number", [3, 4.5]),
        (['="012"', "'7.5", "1.5D+02", "6\x1a"], "number", [12, 7.5, 150, 6]),
        ([" $ -   ", " $ 1,200.00 ", "$(3.00)"], "number", [0, 1200, -3]),
        (["31JAN2024", "02jan2024:00:00:00"], "date", JANUARY),
        (["Wed Jan 31 00:00:00 UTC 2024", "Tue Jan  2 00:00:00 2024"], "date", JANUARY),
        (["20240131T000000Z", "2024-01-02 00:00:00 +0000 UTC"], "date", JANUARY),
        (["31 de enero de 2024", "2024년 1월 2일"], "date", JANUARY),
        (["3. März 2024", "5 juil. 2024"], "date", [day(2024, 3, 3), day(2024, 7, 5)]),
        (["25/11/63", "25/11/70"], "date", [day(1963, 11, 25), day(1970, 11, 25)]),
        (["Yes", "NO ", "yes"], "boolean", [1, 0, 1]),
        (["t", "f"], "boolean", [1, 0]),
        (["2024-01-31", "2024-01-02"], "date", JANUARY),
        (["31/01/2024", "02/01/2024"], "date", JANUARY),
        (["1/31/24", "1/2/24"], "date", JANUARY),
        (["31.01.24", "02.01.24"], "date", JANUARY),
        (["31-Jan-24", "02-Jan-24"], "date", JANUARY),
        (["Wednesday, January 31st, 2024", "2 Jan. 2024"], "date", JANUARY),
        (["2024年1月31日", "2024/1/2"], "date", JANUARY),
        (["20240131", "20240102"], "date", JANUARY),
        (
            ["2015Q1", "2015-q2", "Q3 2015", "4Q2015"],
            "date",
            [day(2015, month, 1) for month in (1, 4, 7, 10)],
        ),
        (["Q4-99", "1Q00", "Q2 '00"], "date", [day(1999, 10, 1), day(2000, 1, 1), day(2000, 4, 1)]),
        (["Dec-99", "Jan-19", "2020M02"], "date", [day(1999, 12, 1), day(2019, 1, 1), day(2020, 2, 1)]),
        (["2024-03", "Sept 2024"], "date", [day(2024, 3, 1), day(2024, 9, 1)]),
        (["2024-01-31T06:00:00Z", "2024-01-31 08:00+02:00"], "date", [day(2024, 1, 31, 6)] * 2),
        (
            ["1/31/2024 12:00 AM", "1/31/2024 6:00:30.5 PM"],
            "date",
            [JANUARY[0], day(2024, 1, 31, 18, 0, 30, 500000)],
        ),
    ],
)
def test_cells_are_read_as_people_mean_them(typed, cells, kind, values):
    column, X = typed(cells)
    assert column.kind == kind
    np.testing.assert_allclose(X[:, 0], values, rtol=1e-15)


@pytest.mark.parametrize(
    ("cells", "levels"),
    [
        (["b", " B", "a", "b"], ("a", "b")),
        (["1", "2", "3+", "3+", "1.0", "2"], ("1", "2", "3+")),
        (["50-", "55-", "50-"], ("50-", "55-")),
        (["yes", "no", "unknown", "no"], ("no", "unknown", "yes")),
        (["+", "-", "-"], ("+", "-")),
        (["1st", "2nd", "1st"], ("1st", "2nd")),
        (["M", "F", "F"], ("F", "M")),
        (["None", "Brick", "None"], ("Brick", "None")),
        (["NA", "EU", "NA"], ("EU", "NA")),
        (["Jan", "Feb", "Jan"], ("Feb", "Jan")),
        (["Q1", "Q2", "Q1"], ("Q1", "Q2")),
        (["Jan-01", "Jan-31", "Jan-01"], ("Jan-01", "Jan-31")),
        (["02139", "10001", "02139"], ("02139", "10001")),
        (["1-2", "3-4", "1-2"], ("1-2", "3-4")),
    ],
)
def test_other_text_is_a_category(typed, cells, levels):
    assert typed(cells)[0].levels == levels


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1,234", "2,500"], "'1,234'.*decimal mark or a thousands separator"),
        (["01/02/2024", "03/04/2024"], "'01/02/2024'.*several orders"),
        (["13/02/2024", "02/13/2024"], "does not fit the order"),
        (["2024-01-31"] * 9 + ["2024-02-30"], "should hold dates.*'2024-02-30'"),
        (["1", "2", "3", "4x4"], "should hold numbers.*'4x4'"),
        (["1.5", "2.5", "3.5", "<0.1", "<0.1"], "'<0.1'"),
        (["1"] * 9 + ["10²"], "'10²'"),
        (["$5", "€6"], "mixes units"),
        (["5%", "0.07"], "mixes units"),
        (["900"] * 9 + ["1.2k"], "'1.2k'"),
    ],
)
def test_doubt_is_never_settled_silently(typed, cells, message):
    with pytest.raises(InputError, match=message):
        typed(cells)


def test_a_message_names_the_option_that_settles_it(load):
    dates, numbers = as_file(["01/02/2024", "03/04/2024"]), as_file(["1.234", "2.500"], ";")
    with pytest.raises(InputError, match=r"--date-format dmy.*date_format='dmy'"):
        load(dates)
    with pytest.raises(InputError, match=r"--decimal ,.*decimal="):
        load(numbers)
    assert load(dates, options={"date_format": "%m/%d/%Y"})[1][0, 0] == day(2024, 1, 2)
    assert load(numbers, options={"decimal": ","})[1][0, 0] == 1234


@pytest.mark.parametrize(
    ("cells", "note"),
    [
        (["AA", "Aa", "bb", "AA", "bb"], "'AA', 'Aa' count as one level"),
        (["hills", "hills.", "hills"], "'hills', 'hills.' are separate levels"),
        (["1A", "2A", "9A"], "numbers in the unit 'a'"),
    ],
)
def test_a_reading_that_may_surprise_is_noted(load, cells, note):
    assert note in " ".join(load(as_file(cells))[0].reading["notes"])


def test_other_columns_settle_a_doubt(load):
    X = load("a;b;c;y\n1.234;01/02/2024;13/02/2024;0,5\n2.500;03/04/2024;14/02/2024;1\n")[1]
    assert X[0, :2].tolist() == [1234, day(2024, 2, 1)]


@pytest.mark.parametrize(
    "cell", ["", " ", "NA", "N/A", "#N/A", "nan", "NULL", "?", "-", "None", "#DIV/0!", " n/a "]
)
def test_a_row_with_a_missing_cell_is_dropped_and_counted(load, cell):
    data, X, _ = load(as_file(["1", cell, "3", "4"], ","))
    assert X.ravel().tolist() == [1, 3, 4]
    assert (data.reading["rows_dropped"], data.reading["missing"]) == (1, {"x": 1})


PIECES = [
    *"0123456789.,-+/: %$€()eE'T\"\n\t;²\0",
    "12",
    "2024",
    "000",
    "jan",
    "NA",
    "yes",
    "inf",
    "pm",
    "e999",
]
CELLS = st.lists(
    st.lists(st.sampled_from(PIECES), max_size=7).map("".join) | st.text(max_size=4), min_size=1, max_size=6
)


@FUZZ
@given(CELLS)
def test_any_cells_give_numbers_or_our_own_error(typed, cells):
    try:
        X = typed(cells)[1]
    except InputError:
        return
    assert not np.isnan(X).any()


@FUZZ
@given(
    st.binary(max_size=40)
    | st.lists(st.sampled_from([*PIECES, ",", "\n", "1:", "#"]), max_size=40).map("".join)
)
def test_any_file_gives_numbers_or_our_own_error(load, content):
    try:
        _, X, y = load(content, 1)
    except InputError:
        return
    assert np.isfinite(X).all()
    assert np.isfinite(y).all()


@FUZZ
@given(
    st.lists(st.integers(-(10**11), 10**11), min_size=1, max_size=8),
    st.sampled_from([",.", ".,", " ,", "'."]),
)
def test_formatted_numbers_come_back_exactly(typed, cents, marks):
    cells = [f"{c / 100:,.2f}".translate(str.maketrans(",.", marks)) for c in cents]
    assert typed(cells)[1].ravel().tolist() == [c / 100 for c in cents]
