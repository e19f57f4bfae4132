"""Pictures of a descent and of a fit. Each takes `ax=`, and returns the matplotlib axes that it drew on.

`runs` is a fitted `GDRegressor`, a result of `minimize`, a list of either, a dict of them by label, or a
result of `compare`.
"""

from gradfit.plot.curves import comparison, loss, schedule
from gradfit.plot.fits import fit, predicted, residuals
from gradfit.plot.paths import animate, contours
from gradfit.plot.terms import coefficients

__all__ = [
    "animate",
    "coefficients",
    "comparison",
    "contours",
    "fit",
    "loss",
    "predicted",
    "residuals",
    "schedule",
]
