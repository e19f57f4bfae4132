"""Pictures of a descent and of a fit. Each takes `ax=`, and returns the matplotlib axes that it drew on.

`runs` is a fitted estimator, a result of `minimize`, the `DivergenceError` of either, a list of them, a dict
of them by label, or a result of `compare`. A model that was fitted with `offset=` needs it here too.
"""

from gradfit.plot.animation import animate
from gradfit.plot.bowl import surface
from gradfit.plot.chances import boundary, calibration
from gradfit.plot.curves import comparison, loss, schedule
from gradfit.plot.fits import fit, predicted, residuals
from gradfit.plot.learning import learning_curve
from gradfit.plot.paths import contours
from gradfit.plot.penalties import penalty_path
from gradfit.plot.stages import descent, steps
from gradfit.plot.terms import coefficients

__all__ = [
    "animate",
    "boundary",
    "calibration",
    "coefficients",
    "comparison",
    "contours",
    "descent",
    "fit",
    "learning_curve",
    "loss",
    "penalty_path",
    "predicted",
    "residuals",
    "schedule",
    "steps",
    "surface",
]
