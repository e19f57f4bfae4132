"""The one loop. History, stopping and the check for divergence exist here and nowhere else."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from enum import Enum
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from gradfit.errors import DivergenceError

History = dict[str, np.ndarray]
Watcher = Callable[[int, float, float], Any]  # (epoch from 0, loss, rate): True stops the descent
Epochs = tuple[
    Sequence[float] | np.ndarray, Sequence[float] | np.ndarray
]  # the loss after each, and its rate


class Stepper(ABC):
    """A way to descend. `theta` is where it stands."""

    theta: np.ndarray
    updates = 0
    stalled = False  # whether rounding keeps it from getting any closer
    ceiling = math.inf  # a loss that only divergence can reach

    @abstractmethod
    def advance(self, most: int, tol: float | None) -> Epochs:
        """Take at least one epoch and at most `most`, and none after one that may be within `tol`."""

    @abstractmethod
    def within(self, tol: float) -> bool:
        """Whether the excess loss is known to be at most `tol`."""

    @abstractmethod
    def shortfall(self, history: History) -> str:
        """Why it has not converged, and what to do about it."""

    def settled(self, tol: float) -> bool:
        """Whether to stop before the epochs run out."""
        return self.within(tol)

    def diverging(self, history: History) -> bool:
        """Whether a run that has ended below the ceiling was on its way there."""
        return False

    def stable_rate(self) -> float:
        return math.nan

    def path(self) -> np.ndarray | None:
        """`theta` after every update, if it was asked to keep that."""
        return None


class Ending(Enum):
    CONVERGED = "converged"
    STOPPED = "stopped by a callback or by early stopping"
    FINISHED = "ran its epochs, with no tolerance to meet"
    SHORT = "stopped short of the tolerance"


class Outcome(NamedTuple):
    history: History
    ending: Ending
    warning: str = ""  # for Ending.SHORT


def descend(
    stepper: Stepper, max_iter: int, tol: float | None, watchers: Sequence[Watcher] = (), progress: Any = None
) -> Outcome:
    """Advance until the excess loss is within `tol`. `progress(epochs, loss)` hears of each advance."""
    losses: list[float] = []
    rates: list[float] = []
    marks = [(0, 0.0, stepper.updates)]  # epochs, seconds and updates, after each advance
    ending, started = None, perf_counter()
    while ending is None:
        new_losses, new_rates = stepper.advance(1 if watchers else max_iter - len(losses), tol)
        losses.extend(new_losses)
        rates.extend(new_rates)
        marks.append((len(losses), perf_counter() - started, stepper.updates))
        loss = float(losses[-1])
        if not (math.isfinite(loss) and loss <= stepper.ceiling):
            raise divergence(stepper, _history(losses, rates, marks))
        if progress:
            progress(len(new_losses), loss)
        stop = [watch(len(losses) - 1, loss, float(rates[-1])) for watch in watchers]
        last = len(losses) >= max_iter or (tol is not None and stepper.stalled)
        if tol is not None and (stepper.within(tol) if last else stepper.settled(tol)):
            ending = Ending.CONVERGED
        elif any(answer is True or answer is np.True_ for answer in stop):
            ending = Ending.STOPPED
        elif last:
            ending = Ending.FINISHED if tol is None else Ending.SHORT

    history = _history(losses, rates, marks)
    if ending is not Ending.CONVERGED and stepper.diverging(history):
        raise divergence(stepper, history)
    if ending is not Ending.SHORT:
        return Outcome(history, ending)
    epochs = f"{len(losses):,} epoch" + "s" * (len(losses) > 1)
    return Outcome(
        history, ending, f"Not converged to tol={tol:g} after {epochs}. {stepper.shortfall(history)}"
    )


def divergence(stepper: Stepper, history: History) -> DivergenceError:
    stable = stepper.stable_rate()
    if math.isfinite(stable) and stable > 0:  # two digits, rounded down, so that the message names it exactly
        unit = 10.0 ** (math.floor(math.log10(stable)) - 1)
        stable = float(f"{math.floor(stable / unit) * unit:.2g}")
    return DivergenceError(
        f"The descent diverged: at learning rate {history['learning_rate'].max():g} the loss reached "
        f"{history['loss'][-1]:.3g} by epoch {len(history['loss'])}. A rate of {stable:g} is stable here; "
        "or leave learning_rate='auto'.",
        history,
        stable,
    )


def _history(losses: list[float], rates: list[float], marks: list[tuple[int, float, int]]) -> History:
    epochs, seconds, updates = np.array(marks).T
    if len(marks) <= len(losses):  # several epochs in one advance share its time and updates equally
        seconds, updates = (
            np.interp(np.arange(len(losses) + 1), epochs, each) for each in (seconds, updates)
        )
    return {
        "loss": np.array(losses, dtype=float),
        "learning_rate": np.array(rates, dtype=float),
        "time": seconds[1:],
        "updates": updates[1:].round().astype(np.int64),
    }


class Together(Stepper):
    """One stepper for each target, side by side. The loss is their sum."""

    def __init__(self, steppers: Sequence[Stepper]) -> None:
        self.steppers = steppers
        self.ceiling = sum(each.ceiling for each in steppers)
        self._epochs: list[list[tuple[float, float]]] = [[] for _ in steppers]
        self._short = 0
        self._gather()

    def _gather(self) -> None:
        self.theta = np.concatenate([each.theta for each in self.steppers])
        self.updates = max(each.updates for each in self.steppers)

    def _own(self, target: int) -> History:
        losses, rates = np.array(self._epochs[target]).T
        return {"loss": losses, "learning_rate": rates}

    def advance(self, most: int, tol: float | None) -> Epochs:
        for each, epochs in zip(self.steppers, self._epochs, strict=True):
            losses, rates = each.advance(1, tol)
            epochs.append((losses[0], rates[0]))
        self._gather()
        return [sum(epochs[-1][0] for epochs in self._epochs)], [self._epochs[0][-1][1]]

    def _all(self, done: list[bool]) -> bool:
        self.stalled = all(ok or each.stalled for ok, each in zip(done, self.steppers, strict=True))
        self._short = 0 if all(done) else done.index(False)
        return all(done)

    def within(self, tol: float) -> bool:
        return self._all([each.within(tol) for each in self.steppers])

    def settled(self, tol: float) -> bool:
        return self._all([each.settled(tol) for each in self.steppers])

    def shortfall(self, history: History) -> str:
        return f"Target {self._short}: {self.steppers[self._short].shortfall(self._own(self._short))}"

    def diverging(self, history: History) -> bool:
        return any(each.diverging(self._own(target)) for target, each in enumerate(self.steppers))

    def stable_rate(self) -> float:
        return min(each.stable_rate() for each in self.steppers)

    def path(self) -> np.ndarray | None:
        paths = [path for each in self.steppers if (path := each.path()) is not None]
        return np.concatenate(paths, axis=1) if paths else None
