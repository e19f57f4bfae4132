"""Everything that a user can set, checked once."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np

from gradfit import optimizers
from gradfit.errors import InputError
from gradfit.problem.loss import LOSSES
from gradfit.schedules import Plateau

METHODS = ("auto", "batch", "minibatch", "sgd")
MAX_DEGREE = 1000
BATCH_BELOW = 2000  # the textbook's rule: fewer rows than this, batch descent; else mini-batch


@dataclass(frozen=True)
class Settings:
    """`GDRegressor`'s parameters, under the same names. Build one with `checked`."""

    method: str = "auto"
    learning_rate: Any = "auto"
    batch_size: Any = "auto"
    shuffle: bool = True
    init: str = "zeros"
    random_state: Any = None
    max_iter: int = 1000
    tol: Any = "auto"
    optimizer: Any = "auto"
    degree: int = 1
    interaction_only: bool = False
    fit_intercept: bool = True
    categorical: Any = None
    loss: str = "squared_error"
    epsilon: Any = "auto"
    quantile: float = 0.5
    alpha: float = 0.0
    l1_ratio: float = 0.0
    positive: bool = False
    average: int = False
    early_stopping: bool = False
    validation_fraction: float = 0.1
    n_iter_no_change: int = 5
    warm_start: bool = False
    half_life: float | None = None
    n_jobs: int | None = None
    device: str | None = None
    verbose: int = False
    callback: Callable[[Any], Any] | None = None
    keep_path: bool = False

    @classmethod
    def checked(cls, **given: Any) -> "Settings":
        changed = {}
        for name, value in given.items():
            if value is not (default := _DEFAULT_VALUES[name]) and (
                type(value) is not type(default) or value != default
            ):
                holds, wanted = _RULES[name]
                value = value.item() if isinstance(value, np.generic) else value
                if not holds(value):
                    raise InputError(f"{name} must be {wanted}, not {value!r}.")
                changed[name] = value
        if not changed:
            return _DEFAULTS
        settings = cls(**changed)
        if settings.batch_size != "auto" and settings.method in ("batch", "sgd"):
            raise InputError(
                f"batch_size is for method='minibatch'; method={settings.method!r} has its own. "
                "Change one or the other."
            )
        if settings.loss == "huber" and settings.epsilon == 0:
            raise InputError("Huber's epsilon must be above 0. For absolute error, use loss='quantile'.")
        return settings

    @property
    def textbook(self) -> bool:
        """Whether the user gave the rate, and so gets exactly the textbook's steps."""
        return not isinstance(self.learning_rate, str)

    @property
    def rule(self) -> optimizers.Optimizer:
        if isinstance(self.optimizer, optimizers.Optimizer):
            return self.optimizer
        return optimizers.BY_NAME["plain" if self.optimizer == "auto" else self.optimizer]

    @property
    def l1(self) -> float:
        return float(self.alpha * self.l1_ratio)

    @property
    def l2(self) -> float:
        return float(self.alpha * (1 - self.l1_ratio))

    def method_for(self, n_rows: int) -> str:
        """The method that runs. It stays "auto", the direct route to the optimum, unless steps were asked
        for."""
        if self.method != "auto":
            return self.method
        if self.batch_size != "auto":
            return "minibatch"
        if self.textbook or self.optimizer != "auto":
            return "batch" if n_rows < BATCH_BELOW else "minibatch"
        return "auto"

    def batch_rows(self, method: str, n_rows: int, on_gpu: bool = False) -> int:
        """Rows in a step. Auto aims at 128 steps an epoch (32 on a GPU), within 64 to 1024 rows."""
        if method != "minibatch":
            return 1 if method == "sgd" else n_rows
        if self.batch_size != "auto":
            return int(self.batch_size)
        return 1 << min(max((n_rows // (32 if on_gpu else 128)).bit_length() - 1, 6), 10)

    def tolerance(self, stochastic: bool) -> float | None:
        if not isinstance(self.tol, str):
            return None if self.tol is None else float(self.tol)
        if stochastic:
            return 1e-4
        return 1e-5 if self.loss in ("quantile", "epsilon_insensitive") else 1e-10

    def generator(self) -> np.random.Generator:
        state = self.random_state
        return np.random.default_rng(state.randint(2**31) if hasattr(state, "randint") else state)


_DEFAULTS = Settings()
_DEFAULT_VALUES = vars(_DEFAULTS)
_Rule = tuple[Callable[[Any], bool], str]


def _number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and 0 <= float(value) < math.inf


def _count(value: Any) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= 1


def _one_of(*names: str) -> _Rule:
    return (lambda v: isinstance(v, str) and v in names), "one of " + ", ".join(map(repr, names))


_auto = _one_of("auto")[0]
_FLAG: _Rule = (lambda v: isinstance(v, int) and v in (0, 1), "True or False")
_COUNT: _Rule = (_count, "a whole number, 1 or more")
_FLAG_OR_COUNT: _Rule = (lambda v: isinstance(v, int) and v >= 0, "True, False or a whole number")
_INSIDE: _Rule = (lambda v: _number(v) and 0 < v < 1, "above 0 and below 1")
_OPTIMIZER = _one_of("auto", *optimizers.BY_NAME)
_RULES: dict[str, _Rule] = {
    "method": _one_of(*METHODS),
    "learning_rate": (
        lambda v: _auto(v) or (_number(v) and v > 0) or isinstance(v, Plateau) or callable(v),
        "'auto', a positive number or a schedule from gradfit.schedules",
    ),
    "batch_size": (lambda v: _auto(v) or _count(v), "'auto' or a whole number, 1 or more"),
    "init": _one_of("zeros", "random"),
    "random_state": (
        lambda v: (
            v is None
            or (isinstance(v, int) and v >= 0)
            or isinstance(v, np.random.Generator | np.random.RandomState)
        ),
        "None, a whole number from 0, or a NumPy generator",
    ),
    "max_iter": _COUNT,
    "tol": (lambda v: v is None or _auto(v) or _number(v), "'auto', None or a number, 0 or more"),
    "optimizer": (
        lambda v: isinstance(v, optimizers.Optimizer) or _OPTIMIZER[0](v),
        f"{_OPTIMIZER[1]}, or an object from gradfit.optimizers",
    ),
    "degree": (lambda v: _count(v) and v <= MAX_DEGREE, f"a whole number from 1 to {MAX_DEGREE}"),
    "categorical": (
        lambda v: v is None or isinstance(v, str | int) or hasattr(v, "__len__"),
        "None or a list of columns",
    ),
    "loss": _one_of(*LOSSES),
    "epsilon": (lambda v: _auto(v) or _number(v), "'auto' or a number, 0 or more"),
    "quantile": _INSIDE,
    "alpha": (_number, "a number, 0 or more"),
    "l1_ratio": (lambda v: _number(v) and v <= 1, "a number from 0 to 1"),
    "average": _FLAG_OR_COUNT,
    "validation_fraction": _INSIDE,
    "n_iter_no_change": _COUNT,
    "half_life": (lambda v: v is None or (_number(v) and v > 0), "None or a positive number of rows"),
    "n_jobs": (lambda v: v is None or (isinstance(v, int) and v != 0), "None or a whole number, not 0"),
    "device": (
        lambda v: v is None or str(v).partition(":")[0] in ("cpu", "cuda"),
        "None, 'cpu' or 'cuda'",
    ),
    "verbose": _FLAG_OR_COUNT,
    "callback": (lambda v: v is None or callable(v), "None or a function of one argument"),
    **dict.fromkeys(
        (
            "shuffle",
            "interaction_only",
            "fit_intercept",
            "positive",
            "early_stopping",
            "warm_start",
            "keep_path",
        ),
        _FLAG,
    ),
}
