"""What looks on after each epoch: the user's callback, early stopping and the progress bar."""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from time import perf_counter

import numpy as np

from gradfit.descent.loop import Stepper
from gradfit.descent.objective import Objective
from gradfit.kernels.notice import NOTICE

_PATIENCE = 2.0  # seconds, after which cross-validation shows its progress unasked


@dataclass(frozen=True)
class State:
    """What a callback gets after each epoch. `epoch` counts from 0, as in schedules."""

    epoch: int
    loss: float
    learning_rate: float
    coef: np.ndarray
    intercept: float | np.ndarray

    @classmethod
    def of(cls, epoch: int, loss: float, rate: float, raw: np.ndarray, flat: bool) -> "State":
        """Make a state from a copy of the raw parameters, so that a callback may keep or change it."""
        coef, intercept = shaped(raw.copy(), flat)
        return cls(epoch, float(loss), float(rate), coef, intercept)


def shaped(raw: np.ndarray, flat: bool) -> tuple[np.ndarray, float | np.ndarray]:
    """Split raw parameters into `coef_` and `intercept_`. `flat` says whether y was one-dimensional."""
    return (raw[0, 1:], float(raw[0, 0])) if flat else (raw[:, 1:], raw[:, 0])


class EarlyStopping:
    """Stops when the loss on held-out rows has stalled for `patience` epochs, and keeps the best epoch.

    `held_out` has an objective for each target. Only a fall by the share `margin` counts as progress."""

    def __init__(self, stepper: Stepper, held_out: list[Objective], patience: int, margin: float) -> None:
        self._stepper = stepper
        self._held_out = held_out
        self._patience = patience
        self._margin = margin
        self._lowest = math.inf
        self._last_progress = math.inf  # the loss at the latest epoch that counted as progress
        self._epochs_since = 0
        self.losses: list[float] = []
        self.best = stepper.theta

    def __call__(self, epoch: int, loss: float, rate: float) -> bool:
        """Take note of an epoch, and return whether to stop."""
        theta = self._stepper.theta
        held_out_loss = 0.0
        for target, objective in enumerate(self._held_out):
            held_out_loss += float(objective.checked_at(theta[target : target + 1]).value[0])
        self.losses.append(held_out_loss)
        if held_out_loss <= self._lowest:
            self._lowest = held_out_loss
            self.best = theta
        self._epochs_since += 1
        if held_out_loss < self._last_progress * (1 - self._margin):
            self._last_progress = held_out_loss
            self._epochs_since = 0
        return self._epochs_since >= self._patience


@contextmanager
def progress_bar(epochs: int) -> Iterator[Callable[[int, float], None]]:
    """Show a bar, and yield a function that takes the epochs done since its last call, and the loss."""
    from tqdm.auto import tqdm

    with tqdm(total=epochs, unit="epoch", desc="gradfit") as bar:

        def show(done: int, loss: float) -> None:
            bar.set_postfix_str(f"loss {loss:.6g}", refresh=False)
            bar.update(done)

        yield show
        bar.total = bar.n  # a fit that converged early ends with a full bar


@contextmanager
def alpha_bar(verbose: bool) -> Iterator[Callable[[int, int], None]]:
    """Yield a function that takes the alphas tried since its last call, and how many are left.

    Their bar appears at once if `verbose`, and otherwise once someone who watches has had to wait."""
    started, done, bar = perf_counter(), 0, None
    with ExitStack() as stack:

        def show(tried: int, left: int) -> None:
            nonlocal done, bar
            is_slow = left and perf_counter() - started > _PATIENCE
            if bar is None and (verbose or (is_slow and NOTICE.is_heard)):
                from tqdm.auto import tqdm

                bar = stack.enter_context(
                    tqdm(initial=done, unit="alpha", desc="choosing alpha", leave=verbose)
                )
            done += tried
            if bar is not None:
                bar.total = done + left
                bar.update(tried)

        yield show
