"""Learning-rate schedules. Each gives the rate for epoch `e`, counted from 0.

Pass one as `learning_rate`; any function `e -> rate` works too.

>>> [round(InverseTime(0.2)(e), 3) for e in range(4)]
[0.2, 0.1, 0.067, 0.05]
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Literal, NamedTuple

import numpy as np

from gradfit.errors import InputError

__all__ = ["Exponential", "InversePower", "InverseTime", "Piecewise", "Plateau", "Staircase"]

Per = Literal["epoch", "step"]
_Numbers = float | np.ndarray  # a formula takes one epoch, or an array of them


class _Requirement(NamedTuple):
    holds: Callable[[object], bool]
    wording: str


_POSITIVE = _Requirement(lambda v: isinstance(v, Real) and 0 < float(v) < math.inf, "a positive number")
_NOT_NEGATIVE = _Requirement(
    lambda v: isinstance(v, Real) and 0 <= float(v) < math.inf, "a number, 0 or more"
)
_FRACTION = _Requirement(lambda v: isinstance(v, Real) and 0 < float(v) <= 1, "above 0 and at most 1")
_COUNT = _Requirement(lambda v: isinstance(v, Integral) and int(v) >= 1, "a whole number, 1 or more")
_UNIT = _Requirement(lambda v: v in ("epoch", "step"), "'epoch' or 'step'")


def _check(schedule: object, **requirements: _Requirement) -> None:
    """Raise an error for the first of the named fields that fails its requirement."""
    for name, requirement in requirements.items():
        value = getattr(schedule, name)
        if not requirement.holds(value):
            raise InputError(
                f"{type(schedule).__name__}'s {name} must be {requirement.wording}, not {value!r}."
            )


@dataclass(frozen=True)
class InverseTime:
    """`a0 / (1 + decay·e)`. With `per="step"`, e counts updates."""

    a0: float
    decay: float = 1.0
    per: Per = "epoch"

    def __post_init__(self) -> None:
        _check(self, a0=_POSITIVE, decay=_NOT_NEGATIVE, per=_UNIT)

    def __call__(self, e: _Numbers) -> _Numbers:
        return self.a0 / (1 + self.decay * e)


@dataclass(frozen=True)
class Exponential:
    """`a0·decay^e`. With `per="step"`, e counts updates."""

    a0: float
    decay: float = 0.95
    per: Per = "epoch"

    def __post_init__(self) -> None:
        _check(self, a0=_POSITIVE, decay=_FRACTION, per=_UNIT)

    def __call__(self, e: _Numbers) -> _Numbers:
        return self.a0 * self.decay**e


@dataclass(frozen=True)
class InversePower:
    """`a0 / (e + 1)^power`. With `per="step"`, e counts updates."""

    a0: float
    power: float = 0.5
    per: Per = "epoch"

    def __post_init__(self) -> None:
        _check(self, a0=_POSITIVE, power=_NOT_NEGATIVE, per=_UNIT)

    def __call__(self, e: _Numbers) -> _Numbers:
        return self.a0 * (e + 1.0) ** -self.power


@dataclass(frozen=True)
class Staircase:
    """`a0·factor^⌊e / every⌋`. With `per="step"`, e counts updates."""

    a0: float
    factor: float = 0.5
    every: int = 10
    per: Per = "epoch"

    def __post_init__(self) -> None:
        _check(self, a0=_POSITIVE, factor=_FRACTION, every=_COUNT, per=_UNIT)

    def __call__(self, e: _Numbers) -> _Numbers:
        stairs: _Numbers = e // self.every
        return self.a0 * self.factor**stairs


@dataclass(frozen=True)
class Piecewise:
    """Rates set by hand: `{0: 0.1, 50: 0.01}` is 0.1 until epoch 50, and 0.01 from then on."""

    rates: Mapping[int, float]

    def __post_init__(self) -> None:
        if not (
            isinstance(self.rates, Mapping)
            and 0 in self.rates
            and all(isinstance(e, Integral) and e >= 0 for e in self.rates)
            and all(_POSITIVE.holds(rate) for rate in self.rates.values())
        ):
            raise InputError(
                "Piecewise needs positive rates by epoch, starting at epoch 0, such as "
                f"{{0: 0.1, 50: 0.01}}, not {self.rates!r}."
            )

    def __call__(self, e: int) -> float:
        return self.rates[max(start for start in self.rates if start <= e)]


@dataclass(frozen=True)
class Plateau:
    """Start at `a0`, and multiply by `factor` after `patience` epochs in a row without a new lowest loss."""

    a0: float
    factor: float = 0.5
    patience: int = 5

    def __post_init__(self) -> None:
        _check(self, a0=_POSITIVE, factor=_FRACTION, patience=_COUNT)


Schedule = float | Callable[[int], _Numbers] | Plateau


class Clock:
    """A schedule in use: how far it has run, and what `Plateau` has seen."""

    def __init__(self, schedule: Schedule) -> None:
        self.schedule = schedule
        self.epoch = 0
        self.per_step = getattr(schedule, "per", "epoch") == "step"
        self.watches_loss = isinstance(schedule, Plateau)
        self._cuts = 0
        self._waited = 0
        self._lowest = math.inf

    def copy(self) -> "Clock":
        twin = Clock(self.schedule)
        twin.epoch, twin.plateau = self.epoch, self.plateau
        return twin

    @property
    def plateau(self) -> tuple[int, int, float]:
        """The state of a `Plateau`: the cuts made, the epochs waited since, and the lowest loss."""
        return self._cuts, self._waited, self._lowest

    @plateau.setter
    def plateau(self, state: tuple[int, int, float]) -> None:
        self._cuts, self._waited, self._lowest = state

    def rates(self, first: int, count: int) -> np.ndarray:
        """The rates of `count` epochs from `first` on, or of that many updates if it counts those."""
        schedule = self.schedule
        if isinstance(schedule, Plateau):
            return np.full(count, float(schedule.a0) * schedule.factor**self._cuts)
        if not callable(schedule):
            rates = np.empty(count)
            rates.fill(schedule)
            return rates
        if isinstance(schedule, InverseTime | Exponential | InversePower | Staircase):
            return np.asarray(schedule(np.arange(first, first + count, dtype=float)))
        given = [schedule(e) for e in range(first, first + count)]
        for e, rate in enumerate(given, first):
            if not _NOT_NEGATIVE.holds(rate):
                raise InputError(f"learning_rate gave {rate!r} for epoch {e}; a rate is a number, 0 or more.")
        return np.array(given, dtype=float)

    def tick(self, epochs: int, loss: float) -> None:
        """Move on by some epochs, the last of which ended at `loss`."""
        self.epoch += epochs
        if isinstance(self.schedule, Plateau):
            self._waited = 0 if loss < self._lowest else self._waited + 1
            self._lowest = min(self._lowest, loss)
            if self._waited >= self.schedule.patience:
                self._cuts += 1
                self._waited = 0
