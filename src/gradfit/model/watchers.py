"""What looks on after each epoch: the user's callback, early stopping and the progress bar."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from gradfit.descent.loop import Stepper
from gradfit.descent.objective import Objective


@dataclass(frozen=True)
class State:
    """What a callback gets after each epoch. `epoch` counts from 0, as in schedules."""

    epoch: int
    loss: float
    learning_rate: float
    coef: np.ndarray
    intercept: Any

    @classmethod
    def of(cls, epoch: int, loss: float, rate: float, raw: np.ndarray, flat: bool) -> "State":
        coef, intercept = shaped(raw.copy(), flat)
        return cls(epoch, float(loss), float(rate), coef, intercept)


def shaped(raw: np.ndarray, flat: bool) -> tuple[np.ndarray, Any]:
    """The coefficients and the intercept, in the shapes that `LinearRegression` gives."""
    return (raw[0, 1:], float(raw[0, 0])) if flat else (raw[:, 1:], raw[:, 0])


class EarlyStopping:
    """Stops when the loss on held-out rows has not improved for `patience` epochs, and keeps the best
    epoch."""

    def __init__(self, stepper: Stepper, held_out: list[Objective], patience: int, margin: float) -> None:
        self._stepper, self._held_out, self._patience, self._margin = stepper, held_out, patience, margin
        self._mark, self._waited, self._lowest = math.inf, 0, math.inf
        self.losses: list[float] = []
        self.best = stepper.theta

    def __call__(self, epoch: int, loss: float, rate: float) -> bool:
        theta = self._stepper.theta
        value = sum(
            float(each.checked_at(theta[j : j + 1]).value[0]) for j, each in enumerate(self._held_out)
        )
        self.losses.append(value)
        if value <= self._lowest:
            self._lowest, self.best = value, theta
        self._waited += 1
        if value < self._mark * (1 - self._margin):
            self._mark, self._waited = value, 0
        return self._waited >= self._patience


@contextmanager
def progress_bar(epochs: int) -> Iterator[Callable[[int, float], None]]:
    from tqdm.auto import tqdm

    with tqdm(total=epochs, unit="epoch", desc="gradfit") as bar:

        def show(done: int, loss: float) -> None:
            bar.set_postfix_str(f"loss {loss:.6g}", refresh=False)
            bar.update(done)

        yield show
        bar.total = bar.n
