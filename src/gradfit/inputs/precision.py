"""How finely the user's columns were stored, which bounds what a fit can tell apart."""

from collections.abc import Sequence

import numpy as np

from gradfit.tables.terms.schema import Schema

DOUBLE, SINGLE, HALF = (float(np.finfo(each).eps) for each in (np.float64, np.float32, np.float16))
_BY_NUMPY_CODE = {"f": SINGLE, "e": HALF}
# The narrow floating types of pandas, Polars and Arrow, as they print.
_BY_NAME = {
    **dict.fromkeys(("Float32", "float", "float[pyarrow]"), SINGLE),
    **dict.fromkeys(("Float16", "halffloat", "halffloat[pyarrow]"), HALF),
}


def machine_epsilon(dtype: object) -> float:
    """Return the epsilon of a NumPy, pandas, Polars or Arrow type: float64's, unless a narrower float's."""
    dtype = getattr(dtype, "subtype", dtype)  # what a sparse column of pandas holds
    if isinstance(dtype, np.dtype):
        return _BY_NUMPY_CODE.get(dtype.char, DOUBLE)
    if hasattr(dtype, "categories"):  # a Polars enum prints every one of them
        return DOUBLE
    return _BY_NAME.get(str(dtype), DOUBLE)


def feature_precision(epsilons: float | Sequence[float], columns: Schema | int) -> np.ndarray | None:
    """Return `Layout.precision`, from the epsilon of each column or one for them all.

    An indicator is exact, whatever type its column came in. A formula's term is as coarse as its coarsest.
    """
    coarsest = epsilons if isinstance(epsilons, float | int) else max(epsilons, default=DOUBLE)
    if coarsest == DOUBLE:
        return None
    if isinstance(columns, int):
        return np.full(columns, epsilons)
    by_column = np.full(len(columns.inputs.columns), epsilons)
    if columns.formula:
        of_input = dict(zip(columns.inputs.names, by_column.tolist(), strict=True))
        terms = map(columns.formula.columns_of, columns.formula.terms)
        of_terms = [max(of_input[name] for name in names) for names in terms]
        by_column = np.array(of_terms + [DOUBLE] * len(columns.inputs.marked))
    by_feature = by_column[list(columns.feature_columns)]
    by_feature[np.array(columns.groups) >= 0] = DOUBLE
    return by_feature if (by_feature > DOUBLE).any() else None
