"""Rows are paired rightly, or the fit is refused."""

import warnings
from functools import reduce
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest

from gradfit import DataWarning, GDRegressor, InputError
from gradfit.inputs.indexes import IndexDigest

dask = pytest.importorskip("dask")
dd = pytest.importorskip("dask.dataframe")

RNG = np.random.default_rng(0)
LEFT = pd.DataFrame({"key": RNG.integers(0, 40, 600), "a": RNG.normal(size=600), "id": RNG.permutation(600)})
RIGHT = pd.DataFrame({"key": np.arange(40), "b": RNG.normal(size=40)})
LEFT["y"] = 3 * LEFT.a - 2 * RIGHT.b.to_numpy()[LEFT.key]
WHOLE = LEFT.merge(RIGHT)


def merged():
    return dd.from_pandas(LEFT, 4).merge(dd.from_pandas(RIGHT, 3), on="key")


SHUFFLED = {
    "merge": merged,
    "merge and more": lambda: merged().assign(c=1).dropna().astype({"key": float}).fillna(0),
    "merge, repartitioned": lambda: merged().repartition(npartitions=2),
    "shuffle, renumbered": lambda: dd.from_pandas(WHOLE, 4).shuffle("key").reset_index(drop=True),
    "sort with ties": lambda: dd.from_pandas(WHOLE, 4).sort_values("key").reset_index(drop=True),
    "index with ties": lambda: dd.from_pandas(WHOLE, 4).set_index("key"),
}
APART = {
    "y computed": lambda X, y: (X, y.compute()),
    "y as NumPy": lambda X, y: (X, y.compute().to_numpy()),
    "X computed": lambda X, y: (X.compute(), y),
    "both converted": lambda X, y: (X.values, y.values),
    "y converted": lambda X, y: (X, y.to_dask_array(lengths=True)),
    "y persisted": lambda X, y: (X, y.persist()),
    "both persisted": lambda X, y: (X.persist(), y.persist()),
    "X persisted, y computed": lambda X, y: (X.persist(), y.compute()),
    "persisted, then converted": lambda X, y: (X.persist().values, y.persist().values),
    "weights computed": lambda X, y: (X, y, y.abs().compute()),
}


def assert_fits(*arguments):
    np.testing.assert_allclose(GDRegressor().fit(*arguments).coef_, [3, -2])


@pytest.mark.usefixtures("anywhere")
class TestOnThreadsAndProcesses:
    @pytest.mark.parametrize("shuffled", SHUFFLED)
    def test_columns_of_one_shuffled_frame_are_paired(self, shuffled):
        frame = SHUFFLED[shuffled]()
        assert_fits(frame[["a", "b"]], frame.y, frame.a.abs())
        assert_fits(*dask.persist(frame[["a", "b"]], frame.y))
        table = frame[["a", "b", "y"]].values
        assert_fits(table[:, :2], table[:, 2])

    @pytest.mark.parametrize("apart", APART)
    def test_two_runs_of_a_merge_are_refused(self, apart):
        frame = merged()
        with pytest.raises(InputError, match="different orders"):
            GDRegressor().fit(*APART[apart](frame[["a", "b"]], frame.y))

    @pytest.mark.parametrize("apart", ["y computed", "both persisted"])
    @pytest.mark.parametrize("shuffled", list(SHUFFLED)[1:])
    def test_two_runs_of_any_other_shuffle_are_refused(self, shuffled, apart):
        frame = SHUFFLED[shuffled]()
        with pytest.raises(InputError, match="different orders"):
            GDRegressor().fit(*APART[apart](frame[["a", "b"]], frame.y))

    def test_converted_and_then_persisted_apart_is_refused(self):
        frame = merged()
        with pytest.raises(InputError, match="different orders"):
            GDRegressor().fit(frame[["a", "b"]].values.persist(), frame.y.values.persist())

    @pytest.mark.parametrize("apart", APART)
    def test_the_advice_to_persist_the_frame_first_works(self, apart):
        frame = merged().persist()
        assert_fits(*APART[apart](frame[["a", "b"]], frame.y))

    @pytest.mark.parametrize("apart", APART)
    def test_what_was_never_shuffled_may_be_taken_apart(self, apart, tmp_path):
        dd.from_pandas(LEFT, 3).to_csv(tmp_path, index=False)
        frame = dd.read_csv(tmp_path / "*").merge(RIGHT, on="key").dropna().fillna(0)
        assert_fits(*APART[apart](frame[["a", "b"]], frame.y))

    @pytest.mark.parametrize("apart", ["y computed", "X computed", "both persisted"])
    def test_a_unique_sorted_index_shows_that_two_runs_agree(self, apart):
        frame = dd.from_pandas(WHOLE, 4).set_index("id")
        assert_fits(*APART[apart](frame[["a", "b"]], frame.y))

    def test_one_index_in_two_orders_is_refused(self):
        frame = WHOLE.set_index("id")
        with pytest.raises(InputError, match="same index in different orders"):
            GDRegressor().fit(dd.from_pandas(frame[["a", "b"]], 3), frame.y)  # Dask sorts by the index


def test_arrays_indexed_by_one_permutation_are_paired():
    X, y = (dd.from_pandas(WHOLE[columns], 3).to_dask_array(lengths=True) for columns in (["a", "b"], "y"))
    order = RNG.permutation(len(WHOLE))
    assert_fits(X[order], y[order].compute())


@pytest.mark.parametrize("index", [["id"], ["key", "id"], [WHOLE.id.astype(str)], ["key"]])
def test_pandas_objects_with_one_index_in_two_orders_draw_a_warning(index):
    frame = WHOLE.set_index(index)
    X, y = frame[["a", "b"]], frame.y
    with pytest.warns(DataWarning, match="X and y have the same index in different orders") as caught:
        model = GDRegressor().fit(X, y.sort_values())
    assert caught[0].filename == __file__
    with pytest.warns(DataWarning, match="X and sample_weight have the same index"):
        model.score(X, y, y.abs().sort_values())


def test_unrelated_indexes_are_paired_by_position_without_a_word():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert_fits(WHOLE[["a", "b"]], WHOLE.y.set_axis(WHOLE.index + 1))


def test_the_digests_of_any_partitions_join_to_that_of_the_whole():
    rng = np.random.default_rng(1)
    for _ in range(30):
        rows = pd.Series(0, np.sort(rng.integers(0, 10 ** rng.integers(1, 9), 40)))
        cuts = [0, *np.unique(rng.integers(1, 40, 4)), 40]
        parts = [IndexDigest.of(rows.iloc[start:stop]) for start, stop in pairwise(cuts)]
        assert reduce(IndexDigest.then, parts) == IndexDigest.of(rows)
        assert IndexDigest.of(rows[::-1]).reorders(IndexDigest.of(rows))
