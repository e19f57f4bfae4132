"""The peers that several groups share, each at its fastest settings."""

import importlib
import sys
from functools import cache, partial
from types import ModuleType

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import LinearOperator, cg
from sklearn import linear_model

INTELEX = "scikit-learn-intelex"


@cache
def optional(name: str) -> ModuleType | None:
    """A peer's module, or None and a notice if it is not installed."""
    try:
        return importlib.import_module(name)
    except ImportError:
        print(f"Skipped the peer {name}, which is not installed.", file=sys.stderr)
        return None


class Linear:
    """A peer's answer, in the shape of an estimator."""

    def __init__(self, intercept, coef):
        self.intercept_, self.coef_ = intercept, coef

    def predict(self, X):
        return X @ self.coef_ + self.intercept_


def in_place(estimator, X, y, *more, **settings):
    """A fit that may overwrite X, which spares it a copy. Only its first answer is that of the table."""
    own = X.copy(order="K") if isinstance(X, np.ndarray) else X
    return lambda: estimator(copy_X=own is X, **settings).fit(own, y, *more)


def least_squares(X, y, w=None, alpha=0.0):
    """The libraries' direct solvers. `alpha` is gradfit's, on the mean loss."""
    ridge = alpha * len(y)
    peers = {"Ridge (Cholesky)": in_place(linear_model.Ridge, X, y, w, alpha=ridge, solver="cholesky")}
    if intel := optional("sklearnex.linear_model"):
        model = intel.Ridge(ridge) if ridge else intel.LinearRegression()
        peers[INTELEX] = partial(model.fit, X, y, w)
    return peers


def elastic_net(X, y, alpha, l1_ratio, tol=1e-6):
    """Coordinate descent, on a table that is given to it by column."""
    X, settings = np.asfortranarray(X), {"alpha": alpha, "l1_ratio": l1_ratio, "tol": tol, "max_iter": 10**5}
    is_tall = X.shape[0] > X.shape[1]
    peers = {"scikit-learn": in_place(linear_model.ElasticNet, X, y, precompute=is_tall, **settings)}
    # On a tall table skglm takes minutes, and its solver on the Gram matrix fits no intercept.
    if not is_tall and (skglm := optional("skglm")):
        model = skglm.ElasticNet(alpha, l1_ratio, tol=100 * tol)  # which gives about the same excess
        model.fit(X[:50, :20].copy("F"), y[:50])  # compiles it
        peers["skglm"] = partial(model.fit, X, y)
    return peers


def normal_equations(X, y):
    """The bare minimum: no checks, no copy, no scaling."""
    sums = np.ones(len(X)) @ X
    gram = np.block([[len(X), sums], [sums[:, None], X.T @ X]])
    theta = linalg.cho_solve(linalg.cho_factor(gram, check_finite=False), np.r_[y.sum(), y @ X])
    return Linear(theta[0], theta[1:])


def sparse_normal_equations(X, y):
    """With a hair of ridge, since some levels may depend on others."""
    A = sparse.hstack([np.ones((len(y), 1)), X], format="csr")
    theta = linalg.solve((A.T @ A).toarray() + 1e-8 * np.eye(A.shape[1]), A.T @ y, assume_a="pos")
    return Linear(theta[0], theta[1:])


def scaled_conjugate_gradients(X, y, ridge, tol):
    """SciPy's solver on the centred normal equations of a sparse table, preconditioned by their diagonal."""
    n, size = X.shape
    means = np.asarray(X.mean(axis=0)).ravel()
    diagonal = np.bincount(X.indices, X.data**2, size) - n * means**2 + ridge

    def times(coef):
        return X.T @ (X @ coef - means @ coef) + ridge * coef

    scaling = LinearOperator((size, size), lambda residual: residual / diagonal)
    coef = cg(LinearOperator((size, size), times), X.T @ (y - y.mean()), rtol=tol, M=scaling)[0]
    return Linear(y.mean() - means @ coef, coef)
