"""A target of 0 and 1, or of small counts, which has a better loss than least squares."""

import numpy as np

from gradfit.analysis.advice import Diagnostic, Remedy
from gradfit.analysis.display import listed
from gradfit.analysis.survey.sample import Samples
from gradfit.model.model import Model

_FEWEST_ROWS = 20  # among fewer, whole numbers near 0 may be chance
_SMALL_MEAN = 5  # above which Poisson counts look normal, and are seldom 0
_LEAST_ZEROS = 0.05  # of the rows
_LEAST_SKEW = 0.4  # Poisson counts with a mean of 5 have 0.45. Ratings from 0 to 5 have about none.


def better_loss(model: Model, target: int, samples: Samples) -> Diagnostic | None:
    block, layout = samples.spread.block, model.layout
    is_plain = model.settings.squared_loss and not layout.transform and block.offset is None
    y = block.y[target]
    if (
        not is_plain
        or len(y) < _FEWEST_ROWS
        or samples.least_targets[target] < 0
        or (y % 1).any()
        or not np.ptp(y)
    ):
        return None
    name = layout.targets[target]
    if y.max() == 1:
        finding = f"{listed([name])} is 0 or 1, and least squares can predict chances below 0 or above 1."
        return Diagnostic("loss", [name], finding, [Remedy("For true chances", {"loss": ["logistic"]})])
    skew = np.mean((y - y.mean()) ** 3) / y.std() ** 3
    if y.mean() < _SMALL_MEAN and np.mean(y == 0) >= _LEAST_ZEROS and skew >= _LEAST_SKEW:
        finding = (
            f"{listed([name])} looks like small counts, for which least squares can predict less than 0."
        )
        return Diagnostic("loss", [name], finding, [Remedy("For rates", {"loss": ["poisson"]})])
    return None
