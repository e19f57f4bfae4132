"""Rows are paired by position. Where Dask is involved, X and y must be shown to keep one order."""

from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

import dask

from gradfit.errors import InputError
from gradfit.inputs.indexes import IndexDigest, is_pandas
from gradfit.inputs.lineage import Lineage, lineages, may_differ_in_order
from gradfit.rows.workers import is_collection, together

# From an argument's name to the digest of each of its partitions that has rows.
DigestReader = Callable[[str], list[IndexDigest]]
_FROM_ONE_FRAME = "Pass both as columns of one Dask frame, such as fit(df[columns], df[target])"


def require_one_order(arguments: Mapping[str, Any], read_digests: DigestReader) -> None:
    """Refuse a y or a sample_weight whose rows may not come in the order of X's.

    `arguments` has all three by name, as the user gave them.
    """
    with_rows = {name: each for name, each in arguments.items() if _has_rows(each)}
    collections = {name: each for name, each in with_rows.items() if is_collection(each)}
    known = dict(zip(collections, lineages(list(collections.values())), strict=True))
    X, of_x = with_rows.pop("X"), known.get("X", Lineage())
    for name, values in with_rows.items():
        lineage = known.get(name, Lineage())
        in_doubt = may_differ_in_order(of_x, lineage)
        same_source = bool(of_x.roots) and of_x.roots == lineage.roots
        if _has_index(X) and _has_index(values) and (in_doubt or not same_source):
            sorted_by_dask = any(each.known_divisions for each in (X, values) if is_collection(each))
            if _indexes_prove_order(read_digests("X"), read_digests(name), sorted_by_dask, name):
                continue
        if in_doubt:
            raise InputError(
                f"X and {name} may hold their rows in different orders. After a merge, shuffle or sort, Dask "
                "orders the rows anew each time that it computes them, and these two were computed, "
                f"converted or persisted apart. {_FROM_ONE_FRAME}; or call df = df.persist() first, and take "
                "both from that."
            )


def computed_beside(X: Any, y: Any, sample_weight: Any) -> tuple[Any, Any]:
    """Compute a y or weights that are Dask collections, for an X that is not."""
    given = {"X": X, "y": y, "sample_weight": sample_weight}
    computed = dict(given)
    lazy = {name: each for name, each in given.items() if is_collection(each)}
    computed.update(zip(lazy, together(dask.compute, list(lazy.values())), strict=True))
    require_one_order(given, lambda name: [IndexDigest.of(computed[name])] if len(computed[name]) else [])
    return computed["y"], computed["sample_weight"]


def _has_rows(values: object) -> bool:
    """Whether an argument has a value for each row, and is not None or one weight for them all."""
    return bool(getattr(values, "ndim", hasattr(values, "__len__")))


def _has_index(values: Any) -> bool:
    return is_pandas(values._meta if is_collection(values) else values)


def _indexes_prove_order(
    of_x: list[IndexDigest], of_other: list[IndexDigest], sorted_by_dask: bool, name: str
) -> bool:
    """Whether two indexes prove that the rows are in one order. If they prove the opposite, that is an error.

    Equal indexes alone prove nothing, since a merge numbers each partition's rows from 0. Labels that Dask
    sorted, or that go on rising from one partition to the next, were not made so.
    """
    if not (of_x and of_other):
        return False
    x, other = reduce(IndexDigest.then, of_x), reduce(IndexDigest.then, of_other)
    if x.reorders(other):
        raise InputError(
            f"X and {name} have the same index in different orders, and rows are paired by position. "
            f"{_FROM_ONE_FRAME}."
        )
    several_partitions = max(len(of_x), len(of_other)) > 1
    return x.equals(other) and x.rising and (sorted_by_dask or several_partitions)
