"""Telling a minimum from the other places where the gradient vanishes: saddles, peaks and inflections."""

import numpy as np

from gradfit.descent.minimize.function import EPS, Function, Iterate
from gradfit.linalg.krylov import lanczos, oblique

# Distances, as shares of each variable's size.
_CURVATURE_WIDTH = 1e-4  # gradients by differences are good to about 1e-10, which leaves six digits
_NEAREST, _FARTHEST = 1e-6, 0.1  # between which f is probed, each time ten times as far
_VISIBLE = 1000 * EPS  # a change of f, as a share of its size, that rounding inside f is unlikely to make
# Directions in which the curvature is measured, at a gradient each. A few find a saddle that is not shallow.
_FEWEST_DIRECTIONS, _MOST_DIRECTIONS, _DIRECTION_CELLS = 5, 20, 1000
_STEEPENING = 3  # at twice the distance, a fall is twice as deep on a slope, and four times from a peak


def way_down(function: Function, point: Iterate, sizes: np.ndarray, tol: float) -> np.ndarray | None:
    """From a point where the gradient all but vanishes, a direction along which f falls ever faster.

    None if there is none, as at a minimum. The direction of least curvature is the one to look along, and
    values of f decide, so that x³ and −x⁴ are found out at 0 though they have no curvature there."""
    x, value, gradient = point
    sizes = np.where(sizes > 0, sizes, 1.0)
    widths = _CURVATURE_WIDTH * sizes

    def curvature_times(direction: np.ndarray) -> np.ndarray:
        change = function.gradient(x + widths * direction, None) - gradient
        return np.where(np.isfinite(change), sizes * change, 0.0)  # f's domain may end there

    most = min(max(_DIRECTION_CELLS // x.size, _FEWEST_DIRECTIONS), _MOST_DIRECTIONS)
    directions, curvatures = lanczos(curvature_times, oblique(x.size), most)
    flattest = sizes * (np.linalg.eigh(curvatures).eigenvectors[:, 0] @ directions)
    visible = _VISIBLE * max(abs(value), abs(function.start.value))
    for direction in (flattest, -flattest):
        distance = min(max(_NEAREST, tol), _FARTHEST)
        fall = value - function.value(x + distance * direction)
        while abs(fall) <= visible and distance < _FARTHEST / 2:
            distance *= 10
            fall = value - function.value(x + distance * direction)
        if fall > visible:
            twice, four_times = (value - function.value(x + k * distance * direction) for k in (2, 4))
            if twice > _STEEPENING * fall and four_times > _STEEPENING * twice:
                return np.asarray(direction / abs(direction).max())
    return None
