"""The heaviest links between the levels of two categories, as many as make no cycle (Vaidya).

A Hessian that keeps only those and its diagonal is still definite, and has a factor with no fill. Where
a few links far outweigh the rest, as in the last steps of the interior-point method, it is a good
preconditioner, and the diagonal alone a poor one.
"""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import minimum_spanning_tree


def heaviest_forest(coupling: sparse.csr_array) -> sparse.csr_array:
    """Keep only those entries. The rows are the levels of one category, and the columns those of another."""
    n_rows, n_columns = coupling.shape
    starts = np.pad(coupling.indptr, (0, n_columns), mode="edge")
    graph = sparse.csr_array(
        (-abs(coupling.data), coupling.indices + n_rows, starts), (n_rows + n_columns,) * 2
    )
    forest = sparse.csr_array(minimum_spanning_tree(graph))
    is_kept = (forest + forest.T)[:n_rows, n_rows:] != 0
    return sparse.csr_array(coupling.multiply(is_kept))
