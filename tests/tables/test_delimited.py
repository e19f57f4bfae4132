"""One table, saved in many ways."""

import bz2
import csv
import gzip
import io
import re

import numpy as np
import pytest

import gradfit
from gradfit import InputError

RNG = np.random.default_rng(0)
N = 60
CITIES = ["New York", "São Paulo", "Zürich"]
CITY, AREA = RNG.integers(3, size=N), RNG.uniform(40, 2500, N).round(2)
ROOMS, PRICE = RNG.integers(1, 6, N), RNG.integers(50_000, 3_000_000, N)
EXPECTED = np.column_stack([CITY == 1, CITY == 2, AREA, ROOMS])


def table(separator=",", number=str, header=("city", "area", "rooms", "y"), **style):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, lineterminator="\n", **style)
    writer.writerows([header] if header else [])
    for city, *numbers in zip(CITY, AREA.tolist(), ROOMS.tolist(), PRICE.tolist(), strict=True):
        writer.writerow([CITIES[city], *map(number, numbers)])
    return text.getvalue()


def german(value):
    return f"{value:,}".translate(str.maketrans(",.", ".,"))


CLEAN = table()
HEADER, *LINES = CLEAN.splitlines(keepends=True)
BODY = "".join(LINES)
SAVED = {
    "clean": CLEAN,
    **{f"separator {s!r}": table(s) for s in ";\t|"},
    "aligned": "".join(f"  {line}  \n" for line in table(" ").replace(" ", "   ").splitlines()),
    "savetxt header": "# " + table(" "),
    "all quoted": table(quoting=csv.QUOTE_ALL),
    "padded": CLEAN.replace(",", " , "),
    "padded and quoted": table(quoting=csv.QUOTE_ALL).replace(",", ", "),
    **{e: CLEAN.encode(e) for e in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")},
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no final newline": CLEAN.rstrip(),
    "gzip": gzip.compress(CLEAN.encode(), mtime=0),
    "bzip2": bz2.compress(CLEAN.encode("utf-16")),
    "decimal commas": table(";", lambda v: str(v).replace(".", ",")),
    "quoted decimal commas": table(",", lambda v: str(v).replace(".", ",")),
    "thousands commas": table(",", "{:,}".format),
    "thousands points": table(";", german),
    "thousands spaces": table("\t", lambda v: german(v).replace(".", "\u202f")),
    "apostrophes": table(";", lambda v: f"{v:,}".replace(",", "’")),
    "dollars": table(",", "${:,.2f}".format),
    "euros": table(";", lambda v: german(v) + " €"),
    "exponents": table(",", "{:.10E}".format),
    "title": "House prices, 2024\n\n" + CLEAN,
    "padded title": "House prices,,,\nExported:,2024-01-31,,\n,,,\n" + CLEAN,
    "comments": "# made by a, b, c, d\n# version 2\n" + CLEAN,
    "declared separator": "sep=;\n" + table(";"),
    "group names": "Home,,,Sale\n" + CLEAN,
    "units": HEADER + ",m²,,$\n" + BODY,
    "gaps": HEADER + "\n" + "".join(LINES[:9]) + ",,,\n   \n\n" + "".join(LINES[9:]) + ",,,\n\n",
    "empty columns": "".join(f",{line},,\n" for line in CLEAN.splitlines()),
    "separator ends each row": HEADER + BODY.replace("\n", ",\n"),
    "separator ends the header": HEADER.replace("\n", ",\n") + BODY,
    "header repeated": HEADER + "".join(LINES[:40]) + HEADER + "".join(LINES[40:]),
    "total": CLEAN + "Total,1,2,3\n",
    "statistics": CLEAN + "Min,1,1,1\nMittelwert,2,2,2\nMax,3,3,3\n",
    "jottings": "".join(
        f"{line},,{'see memo' * (i == 4)}{'17' * (i == 50)}\n" for i, line in enumerate(CLEAN.splitlines())
    ),
    "notes": CLEAN + "\nSource: the land registry\nAll rights reserved,,,\n",
    "pandas index": "," + HEADER + "".join(f"{i},{line}" for i, line in enumerate(LINES)),
    "index last": HEADER[:-1] + ",\n" + "".join(f"{line[:-1]},{i}\n" for i, line in enumerate(LINES)),
    "r row names": HEADER + "".join(f'"{i}",{line}' for i, line in enumerate(LINES, 1)),
    "identifier": "id," + HEADER + "".join(f"ab-{i},{line}" for i, line in enumerate(LINES)),
    "remarks": "note," + HEADER + "".join(f'"one,\ntwo ""{i}""",{line}' for i, line in enumerate(LINES)),
    "lone quotes": "part," + HEADER + "".join(f'nail {i}",{line}' for i, line in enumerate(LINES)),
    "levels in any case": HEADER + BODY.replace("Zürich", " ZÜRICH", 3),
}


@pytest.mark.parametrize("blocks", ["one block", "many blocks", "many from Windows"])
@pytest.mark.parametrize("way", SAVED)
def test_every_way_of_saving_gives_the_clean_table(load, request, way, blocks):
    content = SAVED[way]
    if blocks != "one block":
        request.getfixturevalue("small_blocks")
    if blocks == "many from Windows" and isinstance(content, str):
        content = re.sub("\r?\n", "\r\n", content)
    data, X, y = load(content)
    assert data.schema.feature_names == ("city[São Paulo]", "city[Zürich]", "area", "rooms")
    assert np.array_equal(X, EXPECTED)
    assert np.array_equal(y, PRICE)
    assert data.reading["rows_dropped"] == 0


@pytest.mark.parametrize("text", [BODY, "Prices\n" + BODY, table(" ", header=None), table(";", german, None)])
def test_a_file_without_a_header_keeps_its_first_row(load, text):
    data, X, _ = load(text, 4)
    assert data.schema.names == ("column1", "column2", "column3")
    assert np.array_equal(X, EXPECTED)


@pytest.mark.parametrize(
    ("text", "first"),
    [
        ("1,5;2,5\n2,5;4,25\n3,5;6\n", 1.5),
        ("1,5 2,5\n2,5 4,25\n3,5 6,1\n", 1.5),
        ("1,2\n2,4\n3,7\n", 1),
        ("0,1,2\n1,2,4\n3,7,1\n", 0),
        ("x,y\n7,2\n", 7),
        ("0,1,2\n0.5,1.5,2.5\n0.1,0.2,0.4\n", 0.5),
        ("octane,900,902,904\n85,0.1,0.2,0.3\n88,0.3,0.1,0.2\n", 85),
        ("size,2020\n5,6\n8,9\n", 5),
        ("2019,2020,2021\n5,6,7\n8,9,12\n", 5),
        ("Source:,Land registry\nYear:,2020\n\nx,y\n4,2\n2,3\n3,5\n5,6\n", 4),
    ],
)
def test_tiny_tables_are_split_and_headed_rightly(load, text, first):
    assert load(text, 2)[1][0, 0] == first


@pytest.mark.parametrize("encoding", ["gbk", "utf-8", "utf-16"])
def test_chinese_names_survive(load, encoding):
    text = "地区,面积,价格\n" + "北京,1,2\n上海,2,5\n" * 3
    assert load(text.encode(encoding), "价格")[0].schema.feature_names == ("地区[北京]", "面积")


def test_an_encoding_can_first_show_far_into_the_file(load):
    text = "city,y\n" + "Bern,1\n" * 400_000 + "Zürich,2\nGenève,3\n"
    assert load(text.encode("cp1252"))[0].schema.columns[0].levels == ("Bern", "Genève", "Zürich")


def test_a_level_called_average_is_not_a_total(load):
    assert load("grade,y\nGood,1\nAverage,2\nGood,3\nAverage,4\n")[0].n_rows == 4
    assert load("name,y\nAnn,1\nBo,2\nAnn,7\nMax,4\n")[0].n_rows == 4


def test_a_row_of_sums_needs_no_label(load):
    rows = "x,y\n1,3\n4,7\n7,1\n2,2\n9,4\n"
    assert load(rows + "23,17\n")[2].tolist() == [3, 7, 1, 2, 4]
    assert load(rows + "23,18\n")[0].n_rows == 6
    assert load("x,y\n" + "".join(f"{2**k},{3 * 2**k}\n" for k in range(30)))[0].n_rows == 30


def test_a_name_with_brackets_is_not_a_pattern(save, load):
    save("x,y\n9,9\n", "g1.csv")
    assert load(save("x,y\n1,2\n", "g[1].csv"))[2] == [2]


def with_line(number, line, text=CLEAN):
    lines = text.splitlines()
    lines[number - 1] = line
    return "\n".join(lines)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        (" \n\n", "is empty"),
        (HEADER, "header but no rows"),
        (with_line(50, "Zürich,1,2"), "line 50 has 3 cells where the table has 4"),
        (with_line(2, "Zürich,1,2,3,4"), "line 2 has 5 cells"),
        (with_line(61, "Zürich,1"), "line 61 has 2 cells"),
        (with_line(50, "Zürich,12O.5,2,3"), r"'area' should hold numbers.*'12O.5' \(line 50 "),
        (with_line(2, "Zürich,1..5,2,3"), r"'1..5' \(line 2 "),
        (with_line(55, "Zürich,1,2,1o", SAVED["gaps"]), r"'y' should hold numbers.*line 55 "),
        (with_line(50, "Zürich,-inf,2,3"), "'area' has an infinite number at line 50 "),
        (with_line(50, 'Zürich,"1,5",2,3'), r"'1,5' \(line 50 .*decimal mark"),
        ('x,y,c\n1,2,a\n2,3,"b\n3,4,a\n4,5,b\n', "line 3 opens a quote"),
        ("x,y\n1,\n2,NA\n3,\n", "no complete row.*'y' is missing in 3. A target.*never filled"),
        ("x,y\n1,a\n2,b\n3,a\n", "'y' should hold numbers"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-30], "Cannot read"),
        (b"PK\x03\x04 not a workbook", "not a workbook"),
        (b"PAR1\x15 not parquet", "damaged Parquet"),
        ('[{"x": 1, "y": 2}]', "JSON"),
    ],
)
@pytest.mark.usefixtures("small_blocks")
def test_a_broken_file_gets_one_clear_message(load, content, message):
    with pytest.raises(InputError, match=message):
        load(content)


def test_options_overrule_what_is_found(load):
    text = "a;b\n1;2\n3;4\n5;6\nx;y\n1.234;2\n2.500;3\n".encode("cp1251")
    options = {"skip_rows": 4, "separator": ";", "decimal": ",", "encoding": "cp1251", "header": True}
    assert load(text, options=options)[1].ravel().tolist() == [1234, 2500]
    assert load("1,2\n3,4\n", "2", {"header": True})[0].n_rows == 1


@pytest.mark.parametrize(
    "options",
    [{"separator": "ab"}, {"decimal": "x"}, {"encoding": "rot13"}, {"skip_rows": -1}, {"date_format": "%H"}],
)
def test_a_wrong_option_is_refused_by_name(save, options):
    with pytest.raises(InputError, match=next(iter(options))):
        gradfit.scan(save(CLEAN), **options)
