"""Learning from one chunk of rows at a time, for `partial_fit`."""

from gradfit.inputs.table import Layout
from gradfit.model.model import Model
from gradfit.model.online.accumulating import AccumulatingLearner
from gradfit.model.online.base import Learner
from gradfit.model.online.textbook import TextbookLearner
from gradfit.model.online.tuned import TunedLearner
from gradfit.problem.settings import Settings

__all__ = ["Learner", "learner"]


def learner(layout: Layout, settings: Settings, before: Model | None) -> Learner:
    """Make the learner that the settings ask for. `before` is the model to carry on from."""
    if settings.textbook:
        return TextbookLearner(layout, settings, before)
    if settings.method_for(0) != "direct":
        return TunedLearner(layout, settings, before)
    return AccumulatingLearner(layout, settings, before)
