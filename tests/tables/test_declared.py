"""What a column's type or name says of it is believed, and no text is reinterpreted in silence."""

import pickle
import random
import subprocess
import sys
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import gradfit
from gradfit import DataWarning, GDRegressor, InputError
from gradfit.problem.features import CodedFeatures
from gradfit.tables.cells import arrow
from gradfit.tables.cells.coded import Labels
from gradfit.tables.frames import encode, merge_partitions, schema_and_features, tally_partition
from gradfit.tables.terms import levels, order
from gradfit.tables.terms.schema import Schema

DECLARED = ["placebo", "unused", "AA", "Aa", "NA"]
CELLS = ["Aa", "NA", "placebo", "AA"] * 3
FRAMES = {
    "pandas": lambda: pd.DataFrame({"c": pd.Categorical(CELLS, DECLARED)}),
    "polars": lambda: pl.DataFrame({"c": pl.Series(CELLS, dtype=pl.Enum(DECLARED))}),
    "arrow": lambda: pa.Table.from_pandas(FRAMES["pandas"]()),
}
INDICATORS = [[0, 1, 0], [0, 0, 1], [0, 0, 0], [1, 0, 0]] * 3


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("library", FRAMES)
def test_declared_levels_keep_their_order_and_spelling(library, dense):
    frame = FRAMES[library]()
    schema, X = schema_and_features(frame)
    assert schema.columns[0].levels == ("placebo", "AA", "Aa", "NA")
    assert dense(X).tolist() == INDICATORS
    assert merge_partitions([tally_partition(frame[:1]), tally_partition(frame[1:])]) == schema
    for copy in (Schema.from_dict(schema.to_dict()), pickle.loads(pickle.dumps(schema))):
        assert dense(encode(pd.DataFrame({"c": CELLS}), copy)).tolist() == INDICATORS


def test_partitions_that_declare_different_levels_are_sorted():
    parts = [tally_partition(pd.DataFrame({"c": pd.Categorical(cells)})) for cells in ([*"cd"], [*"abc"])]
    assert (
        merge_partitions(parts).columns[0].levels
        == merge_partitions(parts[::-1]).columns[0].levels
        == (*"abcd",)
    )


@pytest.mark.parametrize("write", ["to_parquet", "to_feather"])
def test_a_saved_frame_keeps_its_categories_and_loses_its_index(load, tmp_path, write):
    frame = FRAMES["pandas"]().assign(zip=pd.Categorical([20095, 10115] * 6), y=pd.Categorical(range(12)))
    frame.index = pd.MultiIndex.from_product([range(6), ["a", "b"]], names=["firm", None])
    getattr(frame, write)(tmp_path / "t")
    data, _, y = load(tmp_path / "t")
    assert data.schema.feature_names == ("c[AA]", "c[Aa]", "c[NA]", "zip[20095]")
    assert (list(data.reading["left_out"]), y.tolist()) == (["firm", "__index_level_1__"], [*range(12)])
    assert load(tmp_path / "t", use="firm")[0].schema.names == ("firm",)


def test_a_third_answer_counts_as_the_average_of_a_yes_or_no_column(load, save, dense):
    schema, _ = schema_and_features(pd.DataFrame({"paid": [*"YNYY"]}))
    schema = Schema.from_dict(schema.to_dict())
    with pytest.warns(DataWarning, match="'P', 'unknown'"):
        assert dense(encode(pd.DataFrame({"paid": ["N", "P", "unknown"]}), schema)).ravel().tolist() == [
            0,
            0.75,
            0.75,
        ]
    with pytest.raises(InputError, match="should hold booleans"):
        encode(pd.DataFrame({"paid": [1, 2]}), schema)
    (batch,) = gradfit.scan(save("paid,x\nY,1\nP,2\n,3\n")).rows(schema)
    assert (batch.X[:2, 0].tolist(), batch.missing.tolist()) == ([1, 0.75], [False, False, True])


def test_an_unknown_target_is_a_gap_and_never_an_average(load):
    assert load("x,y\n1,yes\n2,no\n3,unknown\n5,yes\n")[2].tolist() == [1, 0, 1]


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("quote", ["", '"'])
@pytest.mark.parametrize("step", [1, -1])
def test_codes_with_leading_zeros_are_labels_wherever_the_zeros_come(load, quote, step):
    codes = (["94110"] * 400 + ["10001"] * 400 + ["02139"] * 5)[::step]
    data = load("x,zip,y\n" + "".join(f"{at % 7},{quote}{code}{quote},1\n" for at, code in enumerate(codes)))[
        0
    ]
    assert data.schema.feature_names == ("x", "zip[10001]", "zip[94110]")
    assert data.schema.columns[1].levels[0] == "02139"
    assert "leading zeros" in data.reading["notes"][0]


def test_a_code_is_told_by_its_zeros_but_known_without_them(dense):
    schema, _ = schema_and_features(pd.DataFrame({"c": ["011", "11", "007"]}))
    assert schema.columns[0].levels == ("007", "011", "11")
    assert dense(encode(pd.DataFrame({"c": [7, 11]}), schema)).tolist() == [[0, 0], [0, 1]]


def test_one_stray_zero_or_a_padded_target_is_still_a_number(load):
    data, X, y = load("x,y\n05,007\n" + "".join(f"{7 * at},0{at}\n" for at in range(1, 30)))
    assert (data.schema.all_numbers, X[0, 0], y[0]) == (True, 5, 7)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1A", "2A", "3A"], "read as numbers in the unit 'a'"),
        (["1.5", "2", "3"], "read as numbers"),
        (["aB", "Ab", "cc"], "'Ab', 'aB' count as one level"),
    ],
)
def test_a_frames_text_is_reinterpreted_with_a_warning_and_only_in_the_fit(cells, message):
    X = pd.DataFrame({"c": cells})
    with pytest.warns(DataWarning, match=message):
        model = GDRegressor().fit(X, [1, 2, 4])
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        model.predict(X)


def test_a_search_shows_a_warning_once():
    script = """
import numpy as np, pandas as pd, gradfit
from sklearn.model_selection import GridSearchCV
X = pd.DataFrame({"c": ["1A", "2A", "3A"] * 10})
GridSearchCV(gradfit.GDRegressor(), {"alpha": [0, 1, 2]}).fit(X, np.arange(30.0))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert done.stderr.count("DataWarning") == 1


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize(
    ("name", "values", "left_out"),
    [
        *(
            (name, range(1, 301), True)
            for name in ("id", "row.names", "Row No.", "#", "Order", "obs", "序号")
        ),
        ("CustomerID", range(9000, 0, -30), True),
        ("index", [at for at in range(400) if at % 4], True),
        ("index", range(100, 1000, 3), False),
        ("id", [*range(150)] * 2, False),
        ("id", [at / 2 for at in range(300)], False),
        *((name, range(1, 301), False) for name in ("x", "t", "day", "n", "humid", "paid", "instant")),
    ],
)
def test_a_counter_is_left_out_only_if_it_is_named_like_one(load, name, values, left_out):
    content = f"z,{name},y\n" + "".join(f"{at % 7}.5,{value},{at}\n" for at, value in enumerate(values))
    data = load(content)[0]
    assert data.schema.names == (("z",) if left_out else ("z", name))
    assert ("only numbers the rows" in data.reading["left_out"].get(name, "")) == left_out
    assert load(content, use=name)[0].schema.names == (name,)


def many_levels(kind, codes):
    words = np.array([f"shop {code:05}" for code in codes], dtype=object)
    return {
        "integers": lambda: pd.DataFrame({"g": codes}),
        "small integers": lambda: pd.DataFrame({"g": (codes - 30_000).astype(np.int16)}),
        "scattered integers": lambda: pl.DataFrame({"g": codes.astype(np.uint64) * np.uint64(2**48)}),
        "whole floats": lambda: pd.DataFrame({"g": codes.astype(float)}),
        "categorical integers": lambda: pd.DataFrame({"g": pd.Categorical(codes)}),
        "categorical words": lambda: pd.DataFrame({"g": pd.Categorical(words)}),
        "words": lambda: pd.DataFrame({"g": words}),
        "polars words": lambda: pl.DataFrame({"g": words.tolist()}),
        "polars categorical": lambda: pl.DataFrame({"g": words.tolist()}).cast(pl.Categorical),
        "polars enum": lambda: pl.DataFrame({"g": words.tolist()}).cast(pl.Enum(sorted(set(words)))),
    }[kind]()


@pytest.mark.parametrize(
    "kind",
    [
        *("integers", "small integers", "scattered integers", "whole floats", "categorical integers"),
        *("categorical words", "words", "polars words", "polars categorical", "polars enum"),
    ],
)
def test_many_levels_come_as_codes_and_are_named_only_on_demand(kind, monkeypatch):
    codes = np.random.default_rng(0).integers(3000, size=100_000) * 20
    frame = many_levels(kind, codes)
    with monkeypatch.context() as patch:
        patch.delattr(levels, "spell")
        schema, X = schema_and_features(frame, "g")
    _, expected, counts = np.unique(codes, return_inverse=True, return_counts=True)
    assert isinstance(X, CodedFeatures)
    assert X.shape == (100_000, schema.n_features) == (100_000, len(schema.feature_names))
    assert np.array_equal(X.codes[0], expected)
    assert np.array_equal(schema.columns[0].shares, counts / 100_000)
    assert np.array_equal(encode(frame[:500], schema).codes[0], expected[:500])


def test_many_labels_are_ranked_as_few_are(monkeypatch):
    monkeypatch.setattr(order, "MANY_LABELS", 0)
    rng = random.Random(0)
    pieces = [*"aAbB019.-+ _", "  ", "é", "É", "ß", "Ａ", "\t", ".0", "\u200b"]
    for _ in range(200):
        words = list({"".join(rng.choices(pieces, k=rng.randint(1, 4))) for _ in range(rng.randint(1, 60))})
        assert np.array_equal(
            order.level_ranks(Labels(arrow.strings(words))), order.level_ranks(Labels(words))
        )
