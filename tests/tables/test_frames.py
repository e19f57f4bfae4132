import datetime
import json
import pickle
import subprocess
import sys
import uuid

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from gradfit import DataWarning, InputError
from gradfit.tables.frames import encode, infer_schema, is_frame, merge_partitions, numbers, tally_partition
from gradfit.tables.terms.schema import Schema

pytestmark = pytest.mark.filterwarnings("ignore:.*count as one level")

COLUMNS = {
    "size": [1.5, 2.5, 3.5, 4.5],
    "town": ["b", "a", " B", "c"],
    "new": [True, False, True, True],
    "sold": [datetime.datetime(1970, 1, d, 12) for d in (1, 2, 3, 4)],
    "code": [10, 2, 2, 10],
}
FEATURES = [[1.5, 1, 0, 1, 0.5, 1], [2.5, 0, 0, 0, 1.5, 0], [3.5, 1, 0, 1, 2.5, 0], [4.5, 0, 1, 1, 3.5, 1]]
MAKERS = [pd.DataFrame, pl.DataFrame, pa.table]
OTHER_DTYPES = [
    pa.record_batch,
    lambda c: pd.DataFrame(c).convert_dtypes(),
    lambda c: pd.DataFrame(c).convert_dtypes(dtype_backend="pyarrow"),
    lambda c: pd.DataFrame({**c, "town": pd.Categorical([*"BaBc"], [*"aBc"])}).astype({"code": "category"}),
    lambda c: pd.DataFrame(c).astype(object),
    lambda c: pd.DataFrame(c).assign(sold=lambda d: d.sold.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")),
    lambda c: pl.DataFrame(c).cast({"town": pl.Categorical, "size": pl.Decimal(5, 2)}),
    lambda c: pa.table({**c, "town": pa.array(c["town"]).dictionary_encode()}),
]


@pytest.mark.parametrize("make", MAKERS + OTHER_DTYPES)
def test_every_library_gives_the_same_features(make, dense):
    frame = make(COLUMNS)
    schema = infer_schema(frame, categorical="code")
    assert is_frame(frame)
    assert schema.feature_names == ("size", "town[B]", "town[c]", "new", "sold", "code[10]")
    assert (schema.groups, schema.feature_columns) == ((-1, 1, 1, 2, -1, 4), (0, 1, 1, 2, 3, 4))
    assert dense(encode(frame, schema)).tolist() == FEATURES


def test_arrays_go_by_position(dense):
    objects = pd.DataFrame(COLUMNS).to_numpy()
    assert dense(encode(objects, infer_schema(objects, [4]))).tolist() == FEATURES
    codes = np.array([[0.5, 1.0], [1.5, 2.0]])
    assert infer_schema(codes, [1]).feature_names == ("x0", "x1[2]")
    with pytest.raises(InputError, match="has 1 features"):
        encode(codes[:, :1], infer_schema(codes))


@pytest.mark.parametrize("make", MAKERS)
def test_later_frames_are_matched_by_name_and_read_as_the_models_kinds(make, dense):
    schema = infer_schema(make(COLUMNS), "code")
    later = {
        "code": ["10.0"],
        "extra": [0],
        "SOLD ": ["2 Jan 1970"],
        "new": [0],
        "town": ["z"],
        "size": ["7"],
    }
    with pytest.warns(DataWarning, match=r"'town'.*'z'"):
        assert dense(encode(make(later), schema)).tolist() == [[7, 0.5, 0.25, 0, 1, 1]]
    with pytest.raises(InputError, match=r"no column 'size'.*Did you mean 'sizes'"):
        encode(make({"sizes": [1.0]}), schema)


@pytest.mark.parametrize("make", MAKERS)
@pytest.mark.parametrize("name", ["town", "new", "sold"])
def test_a_missing_cell_is_named(make, name):
    frame = make({**COLUMNS, name: [*COLUMNS[name][:2], None, COLUMNS[name][3]]})
    with pytest.raises(InputError, match=f"column '{name}', row 2"):
        encode(frame, infer_schema(frame))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("make", [lambda c: pd.DataFrame(c, copy=False), pl.DataFrame, pa.table])
def test_a_large_frame_of_floats_is_not_copied(make, dtype):
    columns = {name: np.arange(20_000, dtype=dtype) for name in "ab"}
    frame = make(columns)
    first = encode(frame, infer_schema(frame))[0]
    assert first.dtype == dtype
    assert np.shares_memory(first, frame["a"].to_numpy())


def test_a_frame_over_one_array_is_not_copied():
    values = np.zeros((20_000, 3))
    frame = pd.DataFrame(values, copy=False)
    assert np.shares_memory(encode(frame, infer_schema(frame)), values)


def test_many_levels_stay_sparse_and_match_pandas():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"shop": [f"s{i:03}" for i in rng.integers(300, size=3000)], "x": rng.normal(size=3000)}
    )
    schema, dummies = infer_schema(frame), pd.get_dummies(frame.shop, drop_first=True, dtype=float)
    X = encode(frame, schema).tocsr()
    assert X.nnz <= 6000
    assert np.array_equal(X.toarray(), np.column_stack([dummies, frame.x]))
    with pytest.warns(DataWarning):
        unseen = encode(pd.DataFrame({"shop": ["s000", "new"], "x": [1, 2]}), schema).toarray()
    np.testing.assert_allclose(unseen, [[0] * 299 + [1], [*dummies.mean(), 2]])


def test_partitions_and_row_order_do_not_change_the_schema():
    frame = pd.DataFrame(
        {**COLUMNS, "day": ["01/02/2024"] * 3 + ["13/02/2024"], "rooms": ["1", "1", "3+", "3+"]}
    )
    parts = [
        pickle.loads(pickle.dumps(tally_partition(frame[a:b], ["code"]))) for a, b in [(0, 2), (2, 2), (2, 4)]
    ]
    assert merge_partitions(parts) == infer_schema(frame, ["code"]) == infer_schema(frame[::-1], ["code"])


def test_a_schema_survives_json_and_damage_is_noticed():
    schema = infer_schema(pd.DataFrame(COLUMNS))
    assert Schema.from_dict(json.loads(json.dumps(schema.to_dict()))).columns == schema.columns
    town = schema.to_dict()["columns"][1]
    for key in [*town, "format", "unit"]:
        for value in (None, 1, [1], ["a", "A", "b"], [0.9] * 3, {}):
            with pytest.raises(InputError, match="damaged"):
                Schema.from_dict({"columns": [{**town, key: value}]})
    for data in (None, {}, {"columns": ["a", "a"]}, {"columns": [3]}, {"columns": [], "file_width": "2"}):
        with pytest.raises(InputError, match="damaged"):
            Schema.from_dict(data)


def test_native_dtypes_need_no_file_reader():
    script = """
import sys, datetime, polars as pl
from gradfit.tables.frames import encode, infer_schema
X = pl.DataFrame({"a": [1.0], "b": [True], "c": [datetime.date(2020, 1, 1)], "d": ["x"]})
X = X.cast({"d": pl.Categorical})
encode(X, infer_schema(X))
print([name for name in ("pyarrow", "charset_normalizer", "python_calamine", "scipy") if name in sys.modules])
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"


def test_times_of_day_are_kept_below_a_plain_date(dense):
    moments = [datetime.date(1970, 1, 2), datetime.datetime(1970, 1, 2, 12), datetime.datetime(1970, 1, 3, 6)]
    frame = pd.DataFrame({"sold": pd.Series(moments, dtype=object)})
    assert dense(encode(frame, infer_schema(frame))).ravel().tolist() == [1, 1.5, 2.25]


@pytest.mark.parametrize("kind", [datetime.date, datetime.datetime])
def test_a_number_among_dates_is_named_and_not_taken_for_one(kind):
    frame = pd.DataFrame({"sold": pd.Series([kind(2020, 1, 1), 43831, kind(2020, 1, 3)], dtype=object)})
    with pytest.raises(InputError, match=r"should hold dates, but has '43831' \(row 1\)"):
        infer_schema(frame)


def test_uuids_are_labels():
    shops = [uuid.UUID(letter * 32) for letter in "abab"]
    assert infer_schema(pd.DataFrame({"shop": shops})).feature_names == (f"shop[{shops[1]}]",)


@pytest.mark.skipif(not hasattr(pl, "Int128"), reason="this Polars has no integers of 128 bits")
def test_integers_too_wide_for_numpy_are_numbers_or_exact_codes(dense):
    frame = pl.DataFrame({"total": pl.Series([1, 2**70, 2**70 + 1], dtype=pl.Int128)})
    assert dense(encode(frame, infer_schema(frame))).ravel().tolist() == [1, 2.0**70, 2.0**70]
    assert list(infer_schema(frame, "total").columns[0].levels) == ["1", str(2**70), str(2**70 + 1)]


DURATIONS = [
    datetime.timedelta(days=1),
    pd.Timedelta("1D"),
    np.timedelta64(1, "D"),
    np.timedelta64(86400, "s"),
]


@pytest.mark.parametrize("day", DURATIONS, ids=repr)
@pytest.mark.parametrize(("stray", "row"), [(5, 0), (5, 2), (5.5, 1), ("soon", 1)])
def test_a_number_among_durations_is_named_and_not_given_a_unit(day, stray, row):
    cells = [day, 2 * day]
    cells.insert(row, stray)
    with pytest.raises(InputError, match=f"'wait' should hold durations, but has '{stray}'"):
        infer_schema(pd.DataFrame({"wait": pd.Series(cells, dtype=object)}))


@pytest.mark.parametrize("day", DURATIONS, ids=repr)
@pytest.mark.parametrize("gap", [None, np.nan, pd.NaT, pd.NA, "", "n/a"], ids=repr)
def test_durations_among_objects_are_seconds_beside_any_gap(day, gap):
    frame = pd.DataFrame({"wait": pd.Series([day, gap, 2 * day], dtype=object)})
    np.testing.assert_array_equal(numbers(frame, ["wait"], 0), [[86400, np.nan, 172800]])
