"""The minima of a user's function that some runs of `minimize` reached, or were on their way to."""

from collections.abc import Sequence

import numpy as np

from gradfit.descent.minimize import Minimum, minimize
from gradfit.descent.minimize.function import Function

_SAME_MINIMUM = 1e-3  # of the extent of the paths: two marks this close would be seen as one


def minima(function: Function, runs: Sequence[tuple[Minimum, bool]]) -> np.ndarray:
    """The distinct minima, lowest first, as (minima, variables). Each run comes with whether it diverged."""
    found = [_minimum_of(function, result, diverged) for result, diverged in runs]
    places = sorted((each for each in found if each is not None), key=function.value)
    starts = [result.path[0].ravel() for result, _ in runs]
    extent = np.ptp([*places, *starts], axis=0).max()
    distinct: list[np.ndarray] = []
    for place in places:
        if all(abs(place - other).max() > _SAME_MINIMUM * extent for other in distinct):
            distinct.append(place)
    return np.reshape(distinct, (len(distinct), len(starts[0])))


def _minimum_of(function: Function, result: Minimum, diverged: bool) -> np.ndarray | None:
    """The run's end if that is a minimum, or else any that the default search finds downhill of it."""
    x = (result.path[0] if diverged else result.x).ravel()
    value = function.value(x)
    if result.success and value == result.fun:  # the values differ if the run was on another function
        return x
    if not (np.isfinite(value) and np.isfinite(function.gradient(x, value)).all()):
        return None

    def gradient(at: np.ndarray) -> np.ndarray:
        return function.at(at).gradient

    finished = minimize(function.value, x, gradient if function.grad else None)
    return finished.x if finished.success else None
