"""What standard errors assume about the noise, from the user's `robust`, `cluster` and `hac`."""

from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from gradfit.errors import InputError
from gradfit.inputs.provenance import names_a_column

ROBUST = ("HC0", "HC1", "HC2", "HC3")
_MOST_WAYS = 2  # of clustering at once


class Noise(NamedTuple):
    """A kind of standard errors, with its settings."""

    kind: str = "classical"  # or one of `ROBUST`, "cluster" or "HAC"
    clusters: tuple[tuple[str, object], ...] = ()  # for each way: a name, and the column or its labels
    lags: int | None = None  # None for the rule of thumb
    variance: float | None = None  # of a row of weight 1, if classical errors know it beforehand

    @property
    def is_correlated(self) -> bool:
        """Whether the noise of one row may depend on that of others."""
        return self.kind in ("cluster", "HAC")


CLASSICAL = Noise()


def checked_noise(robust: object = False, cluster: object = None, hac: object = None) -> Noise:
    """Check the arguments of `summarize`."""
    kind = _robust_kind(robust)
    hac = bool(hac) if isinstance(hac, np.bool_) else hac
    has_hac = hac is not None and hac is not False
    if cluster is None and not has_hac:
        return Noise(kind)
    if cluster is not None and has_hac:
        raise InputError(
            "Give cluster or hac, not both. Clusters already allow for any correlation among their own rows."
        )
    if kind not in ("classical", "HC1"):
        raise InputError(
            f"robust={robust!r} cannot be combined with cluster or hac, which allow for uneven noise already."
        )
    if cluster is not None:
        return Noise("cluster", _named(_ways(cluster)))
    if hac is True:
        return Noise("HAC")
    if not isinstance(hac, Integral) or int(hac) < 0:
        raise InputError(
            f"hac is a number of lags, from 0 up, and not {hac!r}. To have one chosen, give True or, on the "
            "command line, auto."
        )
    return Noise("HAC", lags=int(hac))


def _robust_kind(robust: object) -> str:
    if robust is None or isinstance(robust, bool | np.bool_):
        return "HC1" if robust else "classical"
    if str(robust).upper() not in ROBUST:
        raise InputError(f"robust must be True, False or one of {', '.join(ROBUST)}, not {robust!r}.")
    return str(robust).upper()


def _ways(cluster: Any) -> list[object]:
    """Part `cluster` into the labels of each way of clustering. A long list is the labels of one."""
    if isinstance(cluster, list | tuple):
        is_labels = len(cluster) > _MOST_WAYS and not _has_cells(cluster[0])
        ways = [cluster] if is_labels else list(cluster)
    elif hasattr(type(cluster), "columns"):
        ways = [cluster[name] for name in getattr(cluster, "column_names", cluster.columns)]
    elif getattr(cluster, "ndim", 1) == 2:
        ways = [cluster[:, at] for at in range(cluster.shape[1])]
    else:
        ways = [cluster]
    if not 1 <= len(ways) <= _MOST_WAYS:
        raise InputError(f"cluster takes one column or two, not {len(ways):,}.")
    for way in ways:
        if isinstance(way, bool) or not (names_a_column(way) or _has_cells(way)):
            raise InputError(
                f"cluster is a column's name, two of them, or a label for each row, not {way!r}."
            )
    return ways


def _has_cells(value: object) -> bool:
    return hasattr(type(value), "__len__") and not isinstance(value, str | bytes)


def _named(ways: list[object]) -> tuple[tuple[str, object], ...]:
    """Give each way a name of its own. A column that was given twice counts once."""
    named: dict[str, object] = {}
    for way in ways:
        if names_a_column(way):
            name = way if isinstance(way, str) else f"column {way}"
            if name in named and names_a_column(named[name]):
                continue
        else:
            own = getattr(way, "name", None) if hasattr(type(way), "to_frame") else None
            name = own if own and isinstance(own, str) else "cluster"
        named[f"{name} 2" if name in named else name] = way
    return tuple(named.items())
