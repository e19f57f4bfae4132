"""What every learner has: its history, its callback, and the model so far."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from gradfit.descent.loop import EpochLog
from gradfit.errors import InputError, warn
from gradfit.inputs.table import Layout
from gradfit.model.fit import task_for
from gradfit.model.model import HISTORY_LENGTH, Model
from gradfit.model.online.epsilons import Epsilons
from gradfit.model.tuning.results import Tuning
from gradfit.model.watchers import State
from gradfit.problem.penalty import Penalty
from gradfit.problem.settings import Settings
from gradfit.rows.source import Rows

if TYPE_CHECKING:
    from gradfit.model.online.growth import Growth

# What is kept of past rows holds for one value of each of these.
_FIXED = ("formula", "degree", "interaction_only", "fit_intercept", "loss", "quantile", "power", "epsilon")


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
        self._tuning, spreads = _kept_choices(settings, before) if before else (None, None)
        self._has_to_choose = before is None and (settings.cross_validates or settings.standardizes)
        alpha = None  # that of the settings
        if self._tuning:
            alpha = self._tuning.alpha
        elif self._has_to_choose:  # until the first chunk
            alpha = 0.0
        self._penalty = Penalty.of(settings, layout.raw, alpha, spreads)
        self.rows_learnt = before.rows_learnt if before else 0
        self._calls = before.n_iter if before else 0
        self._epsilons = Epsilons.of(before)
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
        if self._has_to_choose:
            self._choose_penalty(rows)
        self._learn(rows)
        self._model = None
        self.rows_learnt += rows.size.rows
        self._calls += 1
        if self.settings.callback:
            raw = self.model.raw  # building the model may add to the log
            self.settings.callback(State.of(self._calls - 1, *self._log.latest, raw, self.layout.flat))

    @np.errstate(all="ignore")
    def _choose_penalty(self, rows: Rows) -> None:
        """Take from the first chunk what the settings leave to the rows."""
        task, choice = task_for(rows, self.layout, self.settings)
        self._penalty, self._tuning = task.penalty, choice.tuning if choice else None
        self._has_to_choose = False
        if task.epsilons:  # alpha was chosen under them
            self._epsilons = Epsilons(dict(task.epsilons), is_settled=True)
        chosen = "alpha was chosen" if choice else "The spreads of standardize were measured"
        warn(
            f"{chosen} on the first chunk's {rows.size.weighted_rows:,} row(s), and later chunks will not "
            "change that. To decide on other rows, call fit on them first."
        )

    def widened(self, layout: Layout) -> "Learner":
        """Return a learner that carries on from this one in a layout with more levels."""
        from gradfit.model.online.growth import Growth  # SciPy's sparse matrices take long to import

        growth = Growth(self.layout, layout)
        wider = self._grown(growth)
        wider._epsilons = replace(
            self._epsilons, first_rows=tuple(map(growth.block, self._epsilons.first_rows))
        )
        return wider

    def _grown(self, growth: "Growth") -> "Learner":
        return type(self)(growth.layout, self.settings, growth.model(self.whole_model))

    @property
    def model(self) -> Model:
        if self._model is None:
            self._model = self._build()
            if self._tuning or self._penalty.spreads is not None:
                self._model = replace(self._model, spreads=self._penalty.spreads, tuning=self._tuning)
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


def _kept_choices(settings: Settings, before: Model) -> tuple[Tuning | None, np.ndarray | None]:
    """The cross-validation and the spreads of a model, as far as the settings ask for them."""
    if settings.cross_validates and settings.alpha != before.settings.alpha:
        raise InputError("alpha cannot be chosen midway. Give it a number, or call fit.")
    if settings.standardizes and before.spreads is None:
        raise InputError("The penalty cannot be standardised midway. Set standardize=False, or call fit.")
    return (
        before.tuning if settings.cross_validates else None,
        before.spreads if settings.standardizes else None,
    )
