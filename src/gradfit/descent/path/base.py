"""What a path is, and how one method hands a path over to the next."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import numpy as np

from gradfit.kernels.active_set import follow_path
from gradfit.problem.penalty import Penalty

WEAK_SHARE = 1e-11  # a direction with this share of its terms' squares gets five digits from their sums


class Path(ABC):
    """The minima of J on some rows, where the penalty is alpha times a given one."""

    n_unsolved = 0  # how often so far a minimum lacked evidence, or digits

    @abstractmethod
    def minima(self, alphas: np.ndarray) -> np.ndarray:
        """Return the parameters at each of some falling alphas, as (alphas, targets, parameters).

        A call starts from where the last one ended. A method that has met its limits returns fewer."""


class EachTarget(Path):
    """One path for each target, side by side."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self._paths = paths

    def minima(self, alphas: np.ndarray) -> np.ndarray:
        minima = np.concatenate([path.minima(alphas) for path in self._paths], axis=1)
        self.n_unsolved = max(path.n_unsolved for path in self._paths)
        return minima


Successor = Callable[[np.ndarray | None], Path]  # from the parameters to start at, if there are any


class Relay(Path):
    """Follows each of some methods as far as it goes. The last must go all the way."""

    def __init__(self, methods: Sequence[Successor]) -> None:
        self._waiting = list(methods)
        self._path: Path | None = None
        self._latest: np.ndarray | None = None

    def minima(self, alphas: np.ndarray) -> np.ndarray:
        stretches = []
        while len(alphas):
            path = self._path or self._waiting.pop(0)(self._latest)
            stretch = path.minima(alphas)
            stretches.append(stretch)
            alphas = alphas[len(stretch) :]
            self._path = None if len(alphas) else path
            self._latest = stretch[-1] if len(stretch) else self._latest
            self.n_unsolved = max(self.n_unsolved, path.n_unsolved)
        return np.concatenate(stretches)


def strengths(penalty: Penalty, alphas: np.ndarray) -> np.ndarray:
    """The weights of L1 and of the ridge, in a row for each alpha."""
    return np.outer(alphas, [penalty.l1, penalty.l2])


def quadratic_minima(
    matrix: np.ndarray,
    start: np.ndarray,
    slopes: np.ndarray,
    terms: np.ndarray,
    penalty: Penalty,
    weights: np.ndarray,
) -> tuple[np.ndarray, bool]:
    """Minimise a quadratic in some `terms` under each row (l1, l2) of `weights`: see `follow_path`.

    Return the minima, and whether the matrix had the digits for them."""
    slopes, units = np.ascontiguousarray(np.atleast_2d(slopes)), penalty.units[terms]
    minima, least_pivot = follow_path(
        matrix, start, slopes, units, weights, bool(penalty.positive), keeps_dependent=False
    )
    return minima, least_pivot >= WEAK_SHARE


def entry_weights(penalty: Penalty, gradients: np.ndarray) -> np.ndarray:
    """For each term, the weight of L1 below which the loss would pull its coefficient away from 0."""
    pulls = -gradients if penalty.positive else abs(gradients)
    pulls[..., 0] = 0.0
    pulls[..., 1:] /= penalty.units[1:]
    return np.asarray(pulls)
