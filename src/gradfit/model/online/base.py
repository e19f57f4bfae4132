"""What every learner has: its history, its callback, and the model so far."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from gradfit.descent.loop import EpochLog
from gradfit.errors import InputError
from gradfit.inputs.table import Layout
from gradfit.model.model import HISTORY_LENGTH, Model
from gradfit.model.watchers import State
from gradfit.problem.settings import Settings
from gradfit.rows.source import Rows

if TYPE_CHECKING:
    from gradfit.model.online.growth import Growth

# What is kept of past rows holds for one value of each of these.
_FIXED = ("formula", "degree", "interaction_only", "fit_intercept", "loss", "quantile", "epsilon")


class Learner(ABC):
    """A model that learns from chunks. A chunk that raises leaves it as it was."""

    def __init__(self, layout: Layout, settings: Settings, before: Model | None) -> None:
        if settings.early_stopping:
            raise InputError(
                "early_stopping needs all the rows at once: use fit, or turn it off for partial_fit."
            )
        for name in _FIXED:
            if before and getattr(before.settings, name) != getattr(settings, name):
                raise InputError(f"{name} has changed since the model was started. Set it back, or call fit.")
        self.layout, self.settings = layout, settings
        self.rows_learnt = before.rows_learnt if before else 0
        self._calls = before.n_iter if before else 0
        self._epsilons = dict(before.epsilons) if before else {}
        self._log = EpochLog(before.history if before else None, HISTORY_LENGTH)
        self._model = before

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle is of the model, which knows what must not leave the process."""
        return replace, (self.whole_model,)

    @abstractmethod
    def _learn(self, rows: Rows) -> None:
        """Take in rows of which some have weight."""

    @abstractmethod
    def _build(self) -> Model:
        """Make the model of the rows so far, without its history."""

    def add(self, rows: Rows) -> None:
        """Learn from a chunk in which some row has weight."""
        self._learn(rows)
        self._model = None
        self.rows_learnt += rows.size.rows
        self._calls += 1
        if self.settings.callback:
            raw = self.model.raw  # building the model may add to the log
            self.settings.callback(State.of(self._calls - 1, *self._log.latest, raw, self.layout.flat))

    def widened(self, layout: Layout) -> "Learner":
        """Return a learner that carries on from this one in a layout with more levels."""
        from gradfit.model.online.growth import Growth  # SciPy's sparse matrices take long to import

        return self._grown(Growth(self.layout, layout))

    def _grown(self, growth: "Growth") -> "Learner":
        return type(self)(growth.layout, self.settings, growth.model(self.whole_model))

    @property
    def model(self) -> Model:
        self._model = self._model or self._build()
        return self._model

    @property
    def whole_model(self) -> Model:
        """`model` with its history, which takes longer to gather than a prediction."""
        return replace(self.model, history=self._log.history())

    def _step_method(self) -> str:
        """The method for steps on a chunk. Unless the settings name one, rows are taken one at a time."""
        settings = self.settings
        return (
            "sgd" if settings.method == "auto" and settings.batch_size == "auto" else settings.method_for(0)
        )
