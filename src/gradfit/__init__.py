"""Linear and polynomial regression by gradient descent."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from gradfit.errors import ConvergenceWarning, DataWarning, DivergenceError, InputError, UnitsWarning
from gradfit.version import __version__ as __version__

if TYPE_CHECKING:
    from gradfit import optimizers, plot, schedules
    from gradfit.analysis.statistics import summarize
    from gradfit.comparing import compare
    from gradfit.descent.minimize import minimize
    from gradfit.estimator import GDClassifier, GDRegressor, load
    from gradfit.examples import example_path
    from gradfit.tables.scan import scan

__all__ = [
    "ConvergenceWarning",
    "DataWarning",
    "DivergenceError",
    "GDClassifier",
    "GDRegressor",
    "InputError",
    "UnitsWarning",
    "compare",
    "example_path",
    "load",
    "minimize",
    "optimizers",
    "plot",
    "scan",
    "schedules",
    "summarize",
]

# Imported on first use: scikit-learn, Numba and matplotlib together take seconds to load.
_SUBMODULES = ("optimizers", "plot", "schedules")
_HOMES = {
    "GDClassifier": "estimator",
    "GDRegressor": "estimator",
    "compare": "comparing",
    "example_path": "examples",
    "minimize": "descent.minimize",
    "load": "estimator",
    "scan": "tables.scan",
    "summarize": "analysis.statistics",
}


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return import_module(f"gradfit.{name}")
    if name in _HOMES:
        return getattr(import_module(f"gradfit.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'gradfit' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
