"""Everything that a user can set, checked once."""

import math
from collections.abc import Callable, Iterable, Sized
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from gradfit import optimizers
from gradfit.errors import InputError
from gradfit.problem.loss import LOSSES, Deviance, Loss
from gradfit.schedules import Plateau

METHODS = ("auto", "batch", "minibatch", "sgd")
MAX_DEGREE = 1000
BATCH_BELOW = 2000  # the textbook's rule: fewer rows than this, batch descent; else mini-batch
# An automatic batch aims at this many steps an epoch. A GPU's steps cost more to start, so it takes fewer.
_STEPS_AN_EPOCH, _GPU_STEPS_AN_EPOCH = 128, 32
_SMALLEST_BATCH, _LARGEST_BATCH = 64, 1024  # the range that textbooks advise
# What tol="auto" stands for. Steps on noisy batches, or across kinks, gain each further digit very slowly.
_USUAL_TOL, _KINKED_STEPS_TOL, _STOCHASTIC_TOL = 1e-10, 1e-5, 1e-4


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
    formula: str | None = None
    degree: int = 1
    interaction_only: bool = False
    fit_intercept: bool = True
    categorical: Any = None
    missing: str = "auto"
    loss: str = "squared_error"
    epsilon: Any = "auto"
    quantile: float = 0.5
    power: float = 1.5
    alpha: Any = 0.0  # a number, "cv", or a tuple of numbers
    l1_ratio: float = 0.0
    cv: Any = 5
    standardize: bool | str = "auto"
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
        """Return these settings, or raise an error that names the first which cannot be used."""
        changed = {}
        for name, value in given.items():
            default = DEFAULT_VALUES[name]
            if type(value) is type(default) and value == default:
                continue
            changed[name] = value.item() if isinstance(value, np.generic) else value
            requirement = _REQUIREMENTS[name]
            if not requirement.holds(changed[name]):
                raise InputError(f"{name} must be {requirement.wanted}, not {changed[name]!r}.")
        if not changed:
            return _DEFAULTS
        if _is_list(changed.get("alpha")):
            changed["alpha"] = tuple(map(float, changed["alpha"]))
        if "cv" in changed:
            changed["cv"] = _folds(changed["cv"])
        settings = cls(**changed)
        if settings.batch_size != "auto" and settings.method in ("batch", "sgd"):
            raise InputError(
                f"batch_size is for method='minibatch'; method={settings.method!r} has its own. "
                "Change one or the other."
            )
        if settings.loss == "huber" and settings.epsilon == 0:
            raise InputError("Huber's epsilon must be above 0. For absolute error, use loss='quantile'.")
        return settings if settings.formula is None else settings._following(settings.formula)

    def _following(self, formula: str) -> "Settings":
        """Check a formula's notation, and return the settings that it implies."""
        from gradfit.problem.formula.parsing import outline

        if self.degree != 1:
            raise InputError(
                "A formula lists its own terms, so it takes no degree. Write poly(x, 2) for a column's "
                "powers, and (a + b + c)**2 for products."
            )
        return self if outline(formula).intercept else replace(self, fit_intercept=False)

    @property
    def textbook(self) -> bool:
        """Whether the user gave the rate, and so gets exactly the textbook's steps."""
        return not isinstance(self.learning_rate, str)

    @property
    def squared_loss(self) -> bool:
        """Whether the loss is the squared error."""
        return self.loss == "squared_error"

    def loss_with(self, epsilon: float) -> Loss:
        """Return the loss, given the epsilon that is in use if it has one."""
        return LOSSES[self.loss].make(epsilon, float(self.quantile), float(self.power))

    @property
    def deviance(self) -> Deviance | None:
        """The loss, if it has a link."""
        loss = None if self.squared_loss else self.loss_with(1.0)
        return loss if isinstance(loss, Deviance) else None

    @property
    def chosen_optimizer(self) -> optimizers.Optimizer:
        """The optimizer as an object, even if it was given by name."""
        if isinstance(self.optimizer, optimizers.Optimizer):
            return self.optimizer
        return optimizers.BY_NAME["plain" if self.optimizer == "auto" else self.optimizer]

    @property
    def allows_gaps(self) -> bool:
        """Whether an array or a frame may have missing cells."""
        return self.missing in ("drop", "fill")

    @property
    def cross_validates(self) -> bool:
        """Whether alpha is to be chosen, from a grid or from a list."""
        return isinstance(self.alpha, str | tuple)

    @property
    def standardizes(self) -> bool:
        """Whether there is a penalty, and it is on standardised terms."""
        return bool(self.alpha) and bool(
            self.cross_validates if self.standardize == "auto" else self.standardize
        )

    def method_for(self, n_rows: int) -> str:
        """Return the method that runs. It is "direct" unless steps were asked for."""
        if self.method != "auto":
            return self.method
        if self.batch_size != "auto":
            return "minibatch"
        if self.textbook or self.optimizer != "auto":
            return "batch" if n_rows < BATCH_BELOW else "minibatch"
        return "direct"

    def batch_rows(self, method: str, n_rows: int, on_gpu: bool = False) -> int:
        """Return the number of rows in one step of `method`. An automatic batch is a power of two."""
        if method != "minibatch":
            return 1 if method == "sgd" else n_rows
        if self.batch_size != "auto":
            return int(self.batch_size)
        aim = n_rows // (_GPU_STEPS_AN_EPOCH if on_gpu else _STEPS_AN_EPOCH)
        bounded = min(max(aim, _SMALLEST_BATCH), _LARGEST_BATCH)
        return 1 << (bounded.bit_length() - 1)

    def tolerance(self, stochastic: bool) -> float | None:
        """Return the excess loss at which to stop. `stochastic` says that a batch is not all the rows."""
        if not isinstance(self.tol, str):
            return None if self.tol is None else float(self.tol)
        if stochastic:
            return _STOCHASTIC_TOL
        stepping = self.textbook or self.chosen_optimizer != optimizers.Plain()
        return _KINKED_STEPS_TOL if stepping and LOSSES[self.loss].has_kinks else _USUAL_TOL

    def generator(self) -> np.random.Generator:
        """Return the source of random numbers that `random_state` stands for."""
        state = self.random_state
        if isinstance(state, np.random.RandomState):
            state = state.randint(2**31)
        return np.random.default_rng(state)


_DEFAULTS = Settings()
DEFAULT_VALUES = vars(_DEFAULTS)


class _Requirement(NamedTuple):
    """What a setting may be: a test of a value, and the words for it in an error."""

    holds: Callable[[Any], bool]
    wanted: str


def _is_number(value: Any) -> bool:
    """Whether the value is a finite number, 0 or more."""
    is_real = isinstance(value, float | int | Real)  # the first two are quick to test
    try:
        return is_real and not isinstance(value, bool) and 0 <= float(value) < math.inf
    except OverflowError:  # a whole number beyond the range of floats
        return False


def _is_positive(value: Any) -> bool:
    return _is_number(value) and value > 0


def _is_count(value: object) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= 1


def _is_auto(value: object) -> bool:
    return isinstance(value, str) and value == "auto"


def _is_list(value: Any) -> bool:
    """Whether the value is a list, a tuple, a range, or an array or a series of one dimension."""
    return isinstance(value, list | tuple | range) or getattr(value, "ndim", 0) == 1


def _is_alpha(value: Any) -> bool:
    if _is_list(value):
        return len(value) > 0 and all(map(_is_number, value))
    return value == "cv" if isinstance(value, str) else _is_number(value)


def _is_cv(value: Any) -> bool:
    if isinstance(value, str):  # which has a `split` of its own
        return False
    is_number = value is None or (_is_count(value) and value > 1)
    return is_number or hasattr(value, "split") or isinstance(value, Iterable)


def _folds(cv: Any) -> Any:
    """As in scikit-learn, None is the default, and a generator of folds is read once."""
    if cv is None:
        return Settings.cv
    return cv if isinstance(cv, int) or hasattr(cv, "split") else list(cv)


def _is_rate(value: object) -> bool:
    return _is_auto(value) or _is_positive(value) or isinstance(value, Plateau) or callable(value)


def _is_seed(value: object) -> bool:
    if isinstance(value, int):
        return value >= 0
    return value is None or isinstance(value, np.random.Generator | np.random.RandomState)


def _one_of(*names: str) -> _Requirement:
    return _Requirement(lambda v: isinstance(v, str) and v in names, "one of " + ", ".join(map(repr, names)))


_FLAG = _Requirement(lambda v: isinstance(v, int) and v in (0, 1), "True or False")
_COUNT = _Requirement(_is_count, "a whole number, 1 or more")
_FLAG_OR_COUNT = _Requirement(lambda v: isinstance(v, int) and v >= 0, "True, False or a whole number")
_FRACTION = _Requirement(lambda v: _is_number(v) and 0 < v < 1, "above 0 and below 1")
_OPTIMIZER_NAME = _one_of("auto", *optimizers.BY_NAME)
_REQUIREMENTS = {
    "method": _one_of(*METHODS),
    "learning_rate": _Requirement(_is_rate, "'auto', a positive number or a schedule from gradfit.schedules"),
    "batch_size": _Requirement(lambda v: _is_auto(v) or _is_count(v), "'auto' or a whole number, 1 or more"),
    "shuffle": _FLAG,
    "init": _one_of("zeros", "random"),
    "random_state": _Requirement(_is_seed, "None, a whole number from 0, or a NumPy generator"),
    "max_iter": _COUNT,
    "tol": _Requirement(
        lambda v: v is None or _is_auto(v) or _is_number(v), "'auto', None or a number, 0 or more"
    ),
    "optimizer": _Requirement(
        lambda v: isinstance(v, optimizers.Optimizer) or _OPTIMIZER_NAME.holds(v),
        f"{_OPTIMIZER_NAME.wanted}, or an object from gradfit.optimizers",
    ),
    "formula": _Requirement(
        lambda v: v is None or isinstance(v, str), "None or text such as 'y ~ x + log(z)'"
    ),
    "degree": _Requirement(
        lambda v: _is_count(v) and v <= MAX_DEGREE, f"a whole number from 1 to {MAX_DEGREE}"
    ),
    "interaction_only": _FLAG,
    "fit_intercept": _FLAG,
    "categorical": _Requirement(
        lambda v: v is None or isinstance(v, int | Sized), "None or a list of columns"
    ),
    "missing": _one_of("auto", "error", "drop", "fill"),
    "loss": _one_of(*LOSSES),
    "epsilon": _Requirement(lambda v: _is_auto(v) or _is_number(v), "'auto' or a number, 0 or more"),
    "quantile": _FRACTION,
    "power": _Requirement(lambda v: _is_number(v) and 1 <= v <= 2, "a number from 1 (Poisson) to 2 (gamma)"),
    "alpha": _Requirement(_is_alpha, "a number, 0 or more; a list of those to choose from; or 'cv'"),
    "cv": _Requirement(_is_cv, "2 or more folds, a splitter, or pairs of indices such as splitter.split(X)"),
    "standardize": _Requirement(lambda v: _is_auto(v) or _FLAG.holds(v), "'auto', True or False"),
    "l1_ratio": _Requirement(lambda v: _is_number(v) and v <= 1, "a number from 0 to 1"),
    "positive": _FLAG,
    "average": _Requirement(
        lambda v: isinstance(v, int) and 0 <= v < 2**63, "True, False or a whole number below 2**63"
    ),
    "early_stopping": _FLAG,
    "validation_fraction": _FRACTION,
    "n_iter_no_change": _COUNT,
    "warm_start": _FLAG,
    "half_life": _Requirement(lambda v: v is None or _is_positive(v), "None or a positive number of rows"),
    "n_jobs": _Requirement(
        lambda v: v is None or (isinstance(v, int) and v != 0), "None or a whole number, not 0"
    ),
    "device": _Requirement(
        lambda v: v is None or str(v).partition(":")[0] in ("cpu", "cuda"), "None, 'cpu' or 'cuda'"
    ),
    "verbose": _FLAG_OR_COUNT,
    "callback": _Requirement(lambda v: v is None or callable(v), "None or a function of one argument"),
    "keep_path": _FLAG,
}
