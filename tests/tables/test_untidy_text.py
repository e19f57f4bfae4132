"""Text files with comments, ragged rows, stray quotes and their own words for a gap."""

import os
import random
import re

import numpy as np
import pandas as pd
import pytest

import gradfit
from gradfit import InputError
from gradfit.tables.formats import quotes

RNG = np.random.default_rng(0)
X, Y = RNG.uniform(1, 20, 120).round(1).tolist(), RNG.uniform(1, 99, 120).round(2).tolist()
LINES = [f"{x},{y}" for x, y in zip(X, Y, strict=True)]


def text(*lines):
    return "".join(f"{line}\n" for line in lines)


def notes(data):
    return " ".join(data.reading["notes"])


@pytest.fixture(params=["one piece", "many pieces"])
def either_size(request):
    if request.param == "many pieces":
        request.getfixturevalue("small_blocks")


@pytest.mark.usefixtures("either_size")
@pytest.mark.parametrize("count", [1, 4, 5, 60])
@pytest.mark.parametrize("comment", ["# remark {}", "#key{} = 1, 2, 3", '# a 5" nail, "{}', "#\n"])
@pytest.mark.parametrize("header", ["x,y", "# x,y"])
def test_any_number_of_comments_may_come_before_the_header(load, count, comment, header):
    data, _, y = load(text(*map(comment.format, range(count)), header, *LINES))
    assert y.tolist() == Y
    assert len(data.reading["notes"]) <= 5


def test_comments_may_run_for_longer_than_the_head_that_is_first_read(load):
    assert load(text(*["# " + "remark, " * 12] * 6000, "x,y", *LINES))[2].tolist() == Y


@pytest.mark.usefixtures("either_size")
def test_comments_may_come_among_and_below_the_rows(load):
    lines = ["x,y", *LINES[:50], "# sensor changed", "# 1,2", *LINES[50:], *["#end of the run"] * 30]
    data, _, y = load(text(*lines))
    assert y.tolist() == Y
    assert "comments among the rows" in notes(data)


@pytest.mark.parametrize(
    "above",
    [
        [*(f"#key{at},{at}" for at in range(60)), "x,y"],
        ["A title", *["  # indented"] * 60, "x,y"],
        ["x,y", *["# below the header"] * 260],
        [*["# some prose"] * 50, "# x,y", "# (m),(kg)"],
    ],
)
def test_a_long_run_of_comments_may_take_any_form_and_place(load, above):
    assert load(text(*above, *LINES))[2].tolist() == Y


def test_prose_above_a_table_without_a_header_is_not_its_header(load):
    assert load(text("# some prose about it", *LINES).replace(",", " "), 2)[2].tolist() == Y


def test_a_comment_may_follow_a_rows_last_number(load):
    assert load(text("x,y", *LINES[:9], f"{LINES[9]}  # odd", *LINES[10:]))[2].tolist() == Y


def test_cells_that_start_with_a_hash_are_not_comments(load):
    lines = [f"#{'0f' if at % 2 else 'ff'}0000,{line}" for at, line in enumerate(LINES)]
    assert load(text("#colour,x,y", *lines))[2].tolist() == Y
    assert load(text(*lines), 3)[2].tolist() == Y


@pytest.mark.parametrize("cell", ["*", "***", "??", "/", ":", "####", "_", "-.-", "----", "…"])
def test_punctuation_among_numbers_is_a_gap(load, cell):
    data, _, y = load(text("x,y", f"{cell},1", *LINES, f"2,{cell}"))
    assert (y.tolist(), data.reading["missing"]) == (Y, {"x": 1, "y": 1})


def test_punctuation_alone_is_a_category(load):
    assert load(text("stars,y", *["*,1", "**,2", "***,4"] * 3))[0].schema.columns[0].levels == (
        "*",
        "**",
        "***",
    )


@pytest.mark.usefixtures("either_size")
@pytest.mark.parametrize("form", ["csv", "parquet", "xlsx"])
def test_na_adds_spellings_of_a_gap_in_any_format(load, tmp_path, form):
    frame = pd.DataFrame({"x": X, "town": ["a", "b"] * 60, "y": Y})
    frame.loc[100, "x"], frame.loc[101, "town"] = -999, " K.A."
    path = tmp_path / f"t.{form}"
    getattr(frame, {"xlsx": "to_excel"}.get(form, f"to_{form}"))(path, index=False)
    data, _, y = load(path, options={"na": [-999, "k.a."]})
    assert (y.tolist(), data.reading["missing"]) == (Y[:100] + Y[102:], {"x": 1, "town": 1})


def test_a_word_among_numbers_is_offered_as_na(load):
    content = text("x,y", *LINES, "n.v.,3", "-99,4", "-99.00,5")
    with pytest.raises(InputError, match=r"--na 'n\.v\.'"):
        load(content)
    assert load(content, options={"na": ["n.v.", "-99"]})[2].tolist() == Y


@pytest.mark.usefixtures("either_size")
@pytest.mark.parametrize("count", [1, 7, 100, 120, 500])
@pytest.mark.parametrize("form", ["csv", "parquet", "xlsx", "libsvm"])
def test_max_rows_counts_rows_of_data(load, save, tmp_path, form, count):
    frame, path = pd.DataFrame({"x": X, "label": Y}), tmp_path / f"t.{form}"
    if form == "csv":
        save(text("A title", "", "x,label", *LINES[:3], "", ",", "# pause", *LINES[3:]), path.name)
    elif form == "libsvm":
        save(text(*(f"{y} 1:{x}" for x, y in zip(X, Y, strict=True))), path.name)
    else:
        (frame.to_parquet if form == "parquet" else frame.to_excel)(path, index=False)
    assert load(path, "label", {"max_rows": count})[2].tolist() == Y[:count]


@pytest.mark.usefixtures("either_size")
@pytest.mark.parametrize("second", [["Yearly sums", "x,y"], ["Yearly sums,", "x,y"], ["year,sum"], ["a,b,c"]])
def test_a_second_table_is_met_with_the_option_that_stops_above_it(load, second):
    content = text("x,y", *LINES, "", *second, *LINES[:30])
    with pytest.raises(InputError, match="--max-rows 120 "):
        load(content)
    assert load(content, options={"max_rows": 120})[2].tolist() == Y


@pytest.mark.parametrize("options", [{"max_rows": 0}, {"max_rows": 1.5}, {"max_rows": True}, {"na": [None]}])
def test_a_wrong_limit_or_spelling_is_refused_by_name(save, options):
    with pytest.raises(InputError, match=next(iter(options))):
        gradfit.scan(save("x,y\n1,2\n"), **options)


@pytest.mark.usefixtures("either_size")
@pytest.mark.parametrize("every", [2, 3, 50])
@pytest.mark.parametrize("most_are_short", [False, True])
def test_rows_may_leave_off_unused_last_cells(load, every, most_are_short):
    lines = [
        line if bool(at % every) == most_are_short else f"{line},checked," for at, line in enumerate(LINES)
    ]
    data, X_read, y = load(text("x,y,remark,spare", *lines), drop="remark")
    assert (X_read.ravel().tolist(), y.tolist()) == (X, Y)
    assert "leave off their last cells" in notes(data)


@pytest.mark.usefixtures("either_size")
@pytest.mark.parametrize(("separator", "remark"), [(",", "measured twice"), (" ", "# see note 3"), (",", "")])
def test_rows_may_end_in_a_remark(load, save, separator, remark):
    lines = [f"{line},{remark}" if at % 40 == 5 else line for at, line in enumerate(LINES)]
    content = text("x,y", *lines).replace(",", separator)
    data, X_read, y = load(content)
    assert (X_read.ravel().tolist(), y.tolist()) == (X, Y)
    assert "past the last column" in notes(data)
    assert sum(len(batch.cells) for batch in gradfit.scan(save(content)).rows(data.schema)) == 120


@pytest.mark.usefixtures("either_size")
def test_a_row_that_lost_or_gained_a_cell_in_the_middle_is_never_read_shifted(load):
    rng, refused = random.Random(0), 0
    for _ in range(60):
        makers = [
            rng.choice([lambda: str(rng.randint(1, 99)), lambda: rng.choice(["ab", "cd"]), str]) for _ in "ab"
        ]
        rows = [[str(x), str(y), *(make() for make in makers)] for x, y in zip(X, Y, strict=True)]
        row, at = rows[rng.randrange(1, 100)], rng.randrange(2)
        row[at : at + 1] = rng.choice([[], ["1", "234"]])
        try:
            _, X_read, y = load(text("x,y,a,b", *map(",".join, rows)), use="x")
        except InputError:
            refused += 1
            continue
        assert set(zip(X_read.ravel().tolist(), y.tolist(), strict=True)) <= set(zip(X, Y, strict=True))
    assert refused > 40


@pytest.mark.parametrize("separator", [",", " "])
@pytest.mark.usefixtures("either_size")
def test_a_lone_inch_mark_opens_no_quote(load, separator):
    parts = ['"two\nlines"' if at % 3 else "plain" for at in range(120)]
    parts[4] = '5"nail'
    lines = [f"{part},{line}" for part, line in zip(parts, LINES, strict=True)]
    assert load(text("part,x,y", *lines * 30).replace(",", separator), use="x")[2].tolist() == Y * 30


def test_text_is_cut_only_where_a_row_ends():
    rng = random.Random(0)
    cells = ["", "a", '5"', 'a"b"', '""', '"a\nb"', '"a,""b""\n"', '"\n\n"']
    for _ in range(500):
        rows = [",".join(rng.choices(cells, k=3)) + "\n" for _ in range(4)]
        ends, data = np.cumsum([0, *map(len, rows)]), "".join(rows).encode()
        limit = rng.randrange(len(data) + 1)
        assert quotes.last_record_end(data[:limit], limit) == ends[ends <= limit].max()


@pytest.mark.usefixtures("either_size")
@pytest.mark.parametrize("fault", ["a,1x1,2", "a,1,2,3", "a,inf,2"])
def test_the_line_in_an_error_is_the_editors(load, fault):
    rng = random.Random(0)
    extras = ["", ",,", "   ", "note,x,y", '"two\nlines",1,2', "# pause", "a,3,4,remark", "a,,"]
    for _ in range(12):
        above = rng.choice([[], ["sep=,"], ["Title", ""], ["# comment"] * 9, ['"A long\ntitle"']])
        rows = [
            rng.choice(extras) if at > 9 and rng.random() < 0.1 else f"a,{row}"
            for at, row in enumerate(LINES)
        ]
        rows.insert(rng.randrange(100), fault)
        content = text(*above, "note,x,y", *rows)
        line = content.split("\n").index(fault) + 1
        with pytest.raises(InputError, match=f"line {line} "):
            load(content.replace("\n", rng.choice(["\n", "\r\n", "\r"])), use="x")


@pytest.mark.parametrize(
    ("encoding", "word"),
    [
        *(("cp1252", word) for word in ("São Paulo", "élève, été", "l’an", "Größe m²", "Preis €", "µg/m³")),
        *(("gbk", word) for word in ("房屋面积(平方米)", "年龄与收入", "北京市朝阳区")),
        *((encoding, "élève, été") for encoding in ("utf-8", "utf-16", "utf-16-be")),
    ],
)
def test_one_name_is_enough_to_find_the_encoding(load, encoding, word):
    data = load(text(f'"{word}",y', *LINES * 20).encode(encoding))[0]
    assert data.schema.names == (word,)
    assert data.reading["encoding_guessed_from"] == ("" if "utf" in encoding else word.partition(",")[0])


def test_levels_that_a_guessed_encoding_may_have_garbled_are_an_error(load, save):
    schema = load(text("town,y", *["Москва,1", "Тверь,2"] * 3))[0].schema
    later = save(text("town,y", "Москва,1", "Тверь,2").encode("cp1251"))
    for read in (lambda: list(gradfit.scan(later).rows(schema)), lambda: load(later, schema=schema)):
        with pytest.raises(InputError, match=r"None of the levels.*guessed to be .*--encoding"):
            read()
    assert not next(gradfit.scan(later, encoding="cp1251").rows(schema)).unseen
    with pytest.raises(InputError, match=r"no column 'цена'.*--encoding"):
        load(text("x,цена", "1,2").encode("cp1251"), "цена")


@pytest.mark.parametrize("change", [lambda old: old.replace("x,y", "y,x"), lambda old: old + "1,2\n"])
def test_a_file_that_changed_after_it_was_scanned_is_refused(save, change):
    path = save(text("x,y", *LINES))
    table, status = gradfit.scan(path), path.stat()
    schema = table.select("y").schema
    save(change(path.read_text()))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))  # as a coarse clock would leave it
    for read in (lambda: table.select("y"), lambda: list(table.rows(schema))):
        with pytest.raises(InputError, match="has changed since it was scanned"):
            read()


@pytest.mark.usefixtures("small_blocks")
def test_numbers_are_read_to_the_last_bit_among_gaps_and_empty_rows(load):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(900, 3)) * 10.0 ** rng.integers(-240, 240, (900, 3))
    lines = [",".join(map(repr, row)) for row in values.tolist()]
    lines[300:300] = ["1,,2", "NA,1,2"]
    lines[600:600] = ["", ",,", "1,null,2"]
    data, X_read, y = load(text("y,a,b", *lines))
    assert np.array_equal(np.column_stack([y, X_read]), values)
    assert data.reading["missing"] == {"a": 2, "y": 1}
    with pytest.raises(InputError, match=re.escape("line 802 has 4 cells")):
        load(text("y,a,b", *lines[:800], "1,2,3,4", "1,2"))
