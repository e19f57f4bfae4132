"""The loop of every fit: it keeps the history, decides when to stop, and raises if the steps diverge."""

import math
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Sequence
from enum import Enum
from itertools import groupby
from time import perf_counter
from typing import NamedTuple

import numpy as np

from gradfit.errors import DivergenceError

DECAYED = 4  # a rate that has fallen by this factor may be blamed for a stall
HISTORY_KEYS = ("loss", "learning_rate", "time", "updates")
_NO_EPOCHS = np.empty((len(HISTORY_KEYS), 0))
History = dict[str, np.ndarray]  # under each of those keys, an entry for each epoch
Watcher = Callable[[int, float, float], object]  # gets (epoch from 0, loss, rate), and returns True to stop
Reporter = Callable[[int, float], object]  # gets (epochs just taken, loss)
Numbers = Sequence[float] | np.ndarray
Epochs = tuple[Numbers, Numbers]  # the loss after each epoch, and the rate of each


class Stepper(ABC):
    """A method of descent, with its state. `descend` drives it, and decides when it is done."""

    theta: np.ndarray  # the parameters as they stand
    updates = 0  # how many times they have been changed
    stalled = False  # whether rounding keeps it from getting any closer
    ceiling = math.inf  # a loss that only divergence can reach

    @abstractmethod
    def advance(self, most: int, tol: float | None) -> Epochs:
        """Take at least one epoch and at most `most`, and none after one that may be within `tol`."""

    @abstractmethod
    def within(self, tol: float) -> bool:
        """Whether the stepper is known to be within `tol` of the optimum."""

    @abstractmethod
    def shortfall(self, history: History) -> str:
        """Say why the stepper has not converged, and what the user can do about it."""

    def settled(self, tol: float) -> bool:
        """Whether to stop while epochs remain. A stepper may ask more of this than of `within`."""
        return self.within(tol)

    def excess(self) -> float:
        """The excess loss as it stands, or 0 if the stepper has no measure of it."""
        return 0.0

    def diverging(self, history: History) -> bool:
        """Whether a run that has ended below the ceiling was on its way there."""
        return False

    def stable_rate(self) -> float:
        """A constant learning rate at which the same steps would not diverge, or NaN if none is known."""
        return math.nan

    def path(self) -> np.ndarray | None:
        """`theta` after every update, or None if the stepper was not asked to keep that."""
        return None


class EpochLog:
    """Gathers a `History`, after an earlier one if that is given, and keeps its last `length` epochs."""

    def __init__(self, earlier: History | None = None, length: int | None = None) -> None:
        # Each entry holds the values of `HISTORY_KEYS`: a tuple for one epoch, or an array's rows for many.
        self._entries: deque[tuple[float, ...] | np.ndarray] = deque(maxlen=length)
        self._seconds = 0.0
        self.updates = 0  # so far
        self.latest = math.nan, math.nan  # the last epoch's loss and rate
        if earlier and len(earlier["loss"]):
            self._add_many(np.array([earlier[key] for key in HISTORY_KEYS], dtype=float))

    def copy(self) -> "EpochLog":
        return EpochLog(self.history(), self._entries.maxlen)

    def add(self, losses: Numbers, rates: Numbers, seconds: float, updates: int) -> None:
        """Add some epochs that took `seconds` in all, and after which there have been `updates` updates."""
        if len(losses) == 1:
            self.latest = float(losses[0]), float(rates[0])
            self._seconds += seconds
            self.updates = updates
            self._entries.append((*self.latest, self._seconds, updates))
            return
        shares = np.arange(1, len(losses) + 1) / len(losses)  # they share the time and the updates equally
        times = self._seconds + seconds * shares
        self._add_many(np.array([losses, rates, times, self.updates + (updates - self.updates) * shares]))

    def _add_many(self, epochs: np.ndarray) -> None:
        loss, rate, self._seconds, updates = epochs[:, -1].tolist()
        self.latest, self.updates = (loss, rate), round(updates)
        self._entries.append(epochs)

    def history(self) -> History:
        pieces = []
        for kind, group in groupby(self._entries, type):
            entries = list(group)
            pieces.append(np.array(entries).T if kind is tuple else np.concatenate(entries, 1))
        epochs = pieces[0] if len(pieces) == 1 else np.concatenate([_NO_EPOCHS, *pieces], 1)
        if length := self._entries.maxlen:
            epochs = epochs[:, -length:]
        epochs = np.ascontiguousarray(epochs)
        updates = np.rint(epochs[3]).astype(np.int64)
        return {"loss": epochs[0], "learning_rate": epochs[1], "time": epochs[2], "updates": updates}


class Ending(Enum):
    """Why a descent ended."""

    CONVERGED = "converged"
    STOPPED = "stopped by a callback or by early stopping"
    FINISHED = "ran its epochs, with no tolerance to meet"
    SHORT = "stopped short of the tolerance"


class Outcome(NamedTuple):
    """What a descent leaves, besides the state of its stepper."""

    history: History
    ending: Ending
    warning: str = ""  # for Ending.SHORT


def descend(
    stepper: Stepper,
    max_iter: int,
    tol: float | None,
    watchers: Sequence[Watcher] = (),
    progress: Reporter | None = None,
) -> Outcome:
    """Advance until the stepper is within `tol`, a watcher stops it, it stalls, or `max_iter` epochs pass.

    With no watcher to tell, a stepper may take many epochs in one advance. Raises `DivergenceError` if the
    loss blows up.
    """
    log = EpochLog()
    n_epochs, ending, now = 0, None, perf_counter()
    while ending is None:
        losses, rates = stepper.advance(1 if watchers else max_iter - n_epochs, tol)
        before, now = now, perf_counter()
        log.add(losses, rates, now - before, stepper.updates)
        n_epochs += len(losses)

        loss, rate = log.latest
        if not (math.isfinite(loss) and loss <= stepper.ceiling):
            raise divergence(stepper, log.history())
        if progress:
            progress(len(losses), loss)
        stopped = False
        for watch in watchers:
            answer = watch(n_epochs - 1, loss, rate)
            if answer is True or answer is np.True_:  # not any truthy thing that a callback happens to return
                stopped = True
        ending = _ending(stepper, tol, stopped, out_of_epochs=n_epochs >= max_iter)

    history = log.history()
    if ending is not Ending.CONVERGED and stepper.diverging(history):
        raise divergence(stepper, history)
    if ending is not Ending.SHORT:
        return Outcome(history, ending)
    epochs = "1 epoch" if n_epochs == 1 else f"{n_epochs:,} epochs"
    warning = f"Not converged to tol={tol:g} after {epochs}. {stepper.shortfall(history)}"
    return Outcome(history, ending, warning)


def _ending(stepper: Stepper, tol: float | None, stopped: bool, out_of_epochs: bool) -> Ending | None:
    """How the descent ends after this advance, or None if it goes on."""
    last_chance = out_of_epochs or (tol is not None and stepper.stalled)
    if tol is not None and (stepper.within(tol) if last_chance else stepper.settled(tol)):
        return Ending.CONVERGED
    if stopped:
        return Ending.STOPPED
    if last_chance:
        return Ending.FINISHED if tol is None else Ending.SHORT
    return None


def divergence(stepper: Stepper, history: History) -> DivergenceError:
    """The error for a descent that has blown up, with a rate at which it would not."""
    stable = floor_to_two_digits(stepper.stable_rate())  # so that the message names it exactly
    losses = history["loss"]
    # A decaying rate can bring the loss part of the way back.
    worst = int(losses.argmax()) if np.isfinite(losses[-1]) else len(losses) - 1
    return DivergenceError(
        f"The descent diverged: at learning rate {history['learning_rate'].max():g} the loss reached "
        f"{losses[worst]:.3g} by epoch {worst + 1}. A rate of {stable:g} is stable here; "
        "or leave learning_rate='auto'.",
        history,
        stable,
    )


def floor_to_two_digits(rate: float) -> float:
    """Round a rate down to one that is short to write."""
    if not 0 < rate < math.inf:
        return rate
    unit = 10.0 ** (math.floor(math.log10(rate)) - 1)
    return float(f"{math.floor(rate / unit) * unit:.2g}")


def together(steppers: Sequence[Stepper]) -> Stepper:
    """Make one stepper of those of one or more targets."""
    return steppers[0] if len(steppers) == 1 else Together(steppers)


class Together(Stepper):
    """One stepper for each target, side by side. The loss is their sum."""

    def __init__(self, steppers: Sequence[Stepper]) -> None:
        self.steppers = steppers
        self.ceiling = sum(each.ceiling for each in steppers)
        self._epochs: list[list[tuple[float, float]]] = [[] for _ in steppers]
        self._unconverged: list[int] = []
        self._gather()

    def _gather(self) -> None:
        self.theta = np.concatenate([each.theta for each in self.steppers])
        self.updates = max(each.updates for each in self.steppers)

    def _history_of(self, target: int) -> History:
        losses, rates = np.array(self._epochs[target]).T
        return {"loss": losses, "learning_rate": rates}

    def advance(self, most: int, tol: float | None) -> Epochs:
        for each, epochs in zip(self.steppers, self._epochs, strict=True):
            losses, rates = each.advance(1, tol)
            epochs.append((losses[0], rates[0]))
        self._gather()
        losses, rates = zip(*(epochs[-1] for epochs in self._epochs), strict=True)
        return [sum(losses)], [rates[0]]

    def _all(self, done: list[bool]) -> bool:
        """Whether every target is done. The whole is stalled once each target is either done or stalled."""
        self.stalled = all(ok or each.stalled for ok, each in zip(done, self.steppers, strict=True))
        self._unconverged = [target for target, ok in enumerate(done) if not ok]
        return all(done)

    def within(self, tol: float) -> bool:
        return self._all([each.within(tol) for each in self.steppers])

    def settled(self, tol: float) -> bool:
        return self._all([each.settled(tol) for each in self.steppers])

    def shortfall(self, history: History) -> str:
        target = max(self._unconverged, key=lambda target: self.steppers[target].excess())
        return f"Target {target}: {self.steppers[target].shortfall(self._history_of(target))}"

    def diverging(self, history: History) -> bool:
        return any(each.diverging(self._history_of(target)) for target, each in enumerate(self.steppers))

    def stable_rate(self) -> float:
        return min(each.stable_rate() for each in self.steppers)

    def path(self) -> np.ndarray | None:
        paths = [path for each in self.steppers if (path := each.path()) is not None]
        return np.concatenate(paths, axis=1) if paths else None
