"""Choosing columns, files larger than memory, and reading for a model."""

import errno
import io
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import gradfit
from gradfit import InputError
from gradfit.tables.files import planning
from gradfit.tables.formats import reader, streams

TABLE = "id,Size ,town,2,note,y\n" + "".join(
    f"r{i},{i},{'ab'[i % 2]},{i % 3},{i}x{i},{2 * i}\n" for i in range(30)
)


def test_a_name_wins_over_a_position_and_a_typo_gets_a_suggestion(save):
    table = gradfit.scan(save(TABLE))
    assert [table.resolve(c) for c in ("size", " Size", 3, "3", "2")] == ["Size", "Size", "town", "town", "2"]
    with pytest.raises(InputError, match="Did you mean 'town'"):
        table.resolve("twon")
    with pytest.raises(InputError, match="from 1 to 6"):
        table.resolve(0)


def test_identifiers_are_left_out_unless_asked_for(load):
    data = load(TABLE)[0]
    assert data.schema.names == ("Size", "town", "2")
    assert list(data.reading["left_out"]) == ["id", "note"]
    assert load(TABLE, use=["id"])[1].shape == (30, 29)
    assert load(TABLE, categorical="2", drop="Size")[0].schema.feature_names == ("town[b]", "2[1]", "2[2]")
    with pytest.raises(InputError, match="both the target and an input"):
        load(TABLE, use="y")


def test_targets_and_weights_come_as_rows(save):
    _, columns = gradfit.scan(save(TABLE)).select(["y", "Size"], weight="2").block_parts([(4, 6)])
    assert (columns["y"].tolist(), columns["weight"].tolist()) == ([[8, 10], [4, 5]], [1, 2])
    with pytest.raises(InputError, match="negative weight at line 3"):
        gradfit.scan(save("x,w,y\n1,1,1\n2,-1,2\n")).select("y", weight="w")


def test_only_selected_columns_matter_and_only_kept_rows_make_levels(load):
    data = load("a,town,bad,y\n1,p,1,1\n2,q,2,2\n,r,3x,3\n4,q,,4\n5,q,5,5\n", drop="bad")[0]
    assert (data.n_rows, data.schema.columns[1].levels, data.schema.columns[1].shares) == (
        4,
        ("p", "q"),
        (0.25, 0.75),
    )


@pytest.mark.usefixtures("small_blocks")
def test_a_spilled_table_is_read_in_any_order_from_threads(save, dense, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=2000), "town": np.sort(rng.choice(list("abcd"), 2000))[::-1]})
    frame["y"] = np.where(rng.random(2000) < 0.1, np.nan, rng.normal(size=2000))
    paths = [
        save(frame[:900].to_csv(index=False)),
        save(frame.iloc[900:, ::-1].to_csv(index=False, sep=";"), "b.csv"),
    ]
    data = gradfit.scan(paths).select("y")
    kept = frame.dropna()
    expected = pd.get_dummies(kept[["x", "town"]], drop_first=True, dtype=float).to_numpy()
    runs = [[(a, a + 9) for a in rng.integers(len(kept) - 9, size=20)] for _ in range(20)]
    with ThreadPoolExecutor(4) as pool:
        for ranges, (X, columns) in zip(runs, pool.map(data.block_parts, runs), strict=True):
            rows = np.concatenate([np.arange(*run) for run in ranges])
            assert np.array_equal(dense(X), expected[rows])
            assert np.array_equal(columns["y"][0], kept.y.to_numpy()[rows])
    assert sorted(tmp_path.iterdir()) == sorted(paths)  # nothing that an interrupt could leave behind


@pytest.mark.parametrize(
    ("early", "late", "kind", "first"),
    [
        ("2", "2.6", "number", 2),
        ("2", "$2,000.50", "number", 2),
        ("1.234", "1,5", "number", 1234),
        ("01/02/1970", "01/13/1970", "date", 1),
        ("19700102", "12345678", "number", 19700102),
        ("", "5", "number", 5),
        ("", "yes", "boolean", 1),
        ("7", "many", "category", 0),
    ],
)
@pytest.mark.usefixtures("small_blocks")
def test_the_last_rows_count_as_much_as_the_first(load, early, late, kind, first):
    data, X, _ = load("x\tz\ty\n" + f"{early}\t1\t1\n" * 600 + f"{late}\t1\t2\n" * 300)
    assert (data.schema.columns[0].kind, X[0, 0]) == (kind, first)


@pytest.mark.usefixtures("small_blocks")
def test_a_late_decimal_comma_changes_how_other_columns_are_read(load):
    X = load("x\ty\n" + "5\t1\n" * 600 + "1.234\t1\n" * 600 + "5\t0,5\n")[1]
    assert X[700, 0] == 1234


@pytest.mark.usefixtures("small_blocks")
def test_what_starts_like_an_identifier_may_prove_a_category(load, monkeypatch):
    text = "shop,x,y\n" + "".join(f"s{i % 150},{i},1\n" for i in range(900))
    data, X, _ = load(text)
    assert (data.schema.sparse, X.shape, X[:, :-1].sum()) == (True, (900, 150), 894)
    monkeypatch.setattr(planning, "MAX_UNASKED_LEVELS", 100)
    assert "more than 100" in load(text)[0].reading["left_out"]["shop"]


def test_files_with_other_columns_are_refused(save):
    with pytest.raises(InputError, match="lacks: 'z'"):
        gradfit.scan([save("x,y\n1,2\n"), save("z,y\n1,2\n", "b.csv")])
    with pytest.raises(InputError, match=r"Cannot read nowhere.csv"):
        gradfit.scan("nowhere.csv")


@pytest.mark.usefixtures("small_blocks")
def test_standard_input_can_be_selected_from_twice(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO((TABLE * 9).encode())))
    table = gradfit.scan("-")
    assert table.select("y").n_rows == table.select("Size").n_rows == 270


@pytest.mark.usefixtures("small_blocks")
def test_a_full_disk_is_explained(load, monkeypatch):
    class Full(io.BytesIO):
        def write(self, data):
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **_: Full())
    with pytest.raises(InputError, match=r"No space left.*TMPDIR"):
        load(TABLE * 9)


def test_input_past_a_limit_is_refused(load, monkeypatch):
    with pytest.raises(InputError, match="the limit is 200,000"):
        load("1," * reader.MAX_COLUMNS + "1\n")
    monkeypatch.setattr(streams, "MAX_LINE_BYTES", 1 << 20)
    with pytest.raises(InputError, match="line longer than 1 MiB"):
        load("x" * (3 << 20))


TRAINING = (
    "day,town,size,y\n13/01/1970,a,1 kg,1\n14/01/1970,b,2 kg,2\n15/01/1970,b,3 kg,3\n16/01/1970,b,4 kg,5\n"
)


@pytest.mark.usefixtures("small_blocks")
def test_rows_for_a_model_keep_their_order_text_and_gaps(save, load, dense):
    schema = load(TRAINING)[0].schema
    lines = "007;5; B;02/01/1970\n=1;;a;03/01/1970\nx;6,5 kg;new;04/01/1970\nonly;;;\n".replace(
        ";5;", ";5 kg;"
    )
    batches = list(gradfit.scan(save("id;SIZE;town;day\n" + lines * 100)).rows(schema))
    X, missing = np.vstack([dense(b.X) for b in batches]), np.concatenate([b.missing for b in batches])
    assert len(batches) > 1
    assert [cell for b in batches for cell in b.cells["id"].to_pylist()] == ["007", "=1", "x", "only"] * 100
    assert missing.tolist() == [False, True] * 200
    assert X[~missing].tolist() == [[1, 1, 5], [3, 0.75, 6.5]] * 100
    assert sum(b.unseen["town"]["new"] for b in batches if b.unseen) == 100


@pytest.mark.usefixtures("small_blocks")
def test_a_later_file_overrules_the_models_date_order(save, load, dense):
    schema = load(TRAINING)[0].schema
    later = save("day,town,size\n" + "01/02/1970,a,1\n" * 300 + "01/13/1970,a,1\n")
    assert dense(next(gradfit.scan(later).rows(schema)).X)[0, 0] == 1


def test_another_unit_than_in_training_is_refused(load):
    with pytest.raises(InputError, match=r"'kg' of training.*'1 lb'"):
        load(TRAINING.replace("kg", "lb"), schema=load(TRAINING)[0].schema)


def test_evaluating_reads_columns_as_the_models_kinds(load):
    schema = load("code,y\n1,1\n2,2\n", categorical="code")[0].schema
    data, X, _ = load("y,code\n1,2.0\n1,9\n1,\n", schema=schema)
    assert X.ravel().tolist() == [1, 0.5]
    assert "'9'" in data.reading["notes"][0]


def test_columns_without_names_are_never_shifted(save, load, dense):
    schema = load("1,2,3,4\n5,6,7,9\n", 1, drop=4)[0].schema
    for text in ("0,2,3,0\n", "2,3\n"):
        assert dense(next(gradfit.scan(save(text)).rows(schema)).X).tolist() == [[2, 3]]
    with pytest.raises(InputError, match="cannot be matched by name"):
        gradfit.scan(save("2,3,4\n")).rows(schema)


@pytest.mark.parametrize(
    ("training", "later", "missing"),
    [
        ("x,y\n1,2\n2,3\n", "x\n1.5\n\n2\n", [False, True, False]),
        ("x,y\nNew York,2\nRome,3\n", "x\nNew York\nNew York\nNew York\n", [False] * 3),
        ("x,z,y\na,p,2\nb,q,3\n", "x,z\na,p\nb,\n", [False, True]),
    ],
)
def test_narrow_files_keep_every_row(save, load, training, later, missing):
    schema = load(training)[0].schema
    assert next(gradfit.scan(save(later)).rows(schema)).missing.tolist() == missing


def test_reading_a_file_needs_no_home_and_no_slow_imports(save):
    script = f"""
import sys, gradfit
table = gradfit.scan({str(save(TRAINING))!r})
list(table.rows(table.select("y").schema))
slow = ("pandas", "scipy", "charset_normalizer", "narwhals", "numba")
print([name for name in slow if name in sys.modules])
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True, env={}).strip() == "[]"


def test_options_of_the_wrong_type_are_named(save):
    path = save("x,y\n1,no\n2,yes\n")
    with pytest.raises(InputError, match="separator must be"):
        gradfit.scan(path, separator=9)
    with pytest.raises(InputError, match="not a known encoding"):
        gradfit.scan(path, encoding=1252)
    with pytest.raises(InputError, match="classes must be two words"):
        gradfit.scan(path).select("y", classes=["no"])


def test_a_columns_position_may_be_one_of_numpys_integers(save):
    model = gradfit.GDRegressor().fit(gradfit.scan(save("x,y\n1,3\n2,5\n4,9\n")), np.int64(2))
    assert model.coef_ == pytest.approx([2])


@pytest.mark.parametrize("kind", ["categorical", "numeric"])
@pytest.mark.parametrize(
    ("choice", "remedy"), [({"use": "x"}, "--use"), ({"formula": "y ~ x"}, "the formula")]
)
def test_a_column_with_a_kind_and_no_role_is_reported(load, kind, choice, remedy):
    data, X, _ = load("x,w,y\n1,1,2\n2,2,5\n4,1,6\n", **choice, **{kind: "w"})
    assert X.tolist() == [[1], [2], [4]]
    assert data.reading["left_out"]["w"].startswith(
        f"calling it {kind} does not make it an input, so name it in {remedy}"
    )


@pytest.mark.parametrize("choice", [{"use": ["x", "w"]}, {"use": "x", "weight": "w"}, {"drop": "w"}])
def test_a_column_with_a_kind_and_a_role_is_not_reported(load, choice):
    data, _, _ = load("x,w,y\n1,1,2\n2,2,5\n4,1,6\n", numeric=["w", "y"], **choice)
    assert data.reading["left_out"] == {}
