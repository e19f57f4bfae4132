"""Natural cubic splines: cubic between their knots, straight beyond them, and twice differentiable.

Term j is the spline that is 1 at knot j and 0 at the others, and the first knot has none. So a coefficient is
the curve's height at its knot, above that at the first. The terms span what those of R's `ns` do."""

import numpy as np

from gradfit.kernels.threads import parallel_map, split

_WIDEST = 1e90  # distance between knots, and the inverse of the narrowest
_CELL_TIME = 2.0  # about the nanoseconds to work out one value, and to map its memory


def place_knots(ordered: np.ndarray, n_terms: int) -> np.ndarray | None:
    """Return knots at the ends and at evenly spaced quantiles of some sorted values, as `ns` does.

    Where ties make two of those equal, the quantiles are of the distinct values. None if they are too few."""
    knots = _quantiles(ordered, n_terms)
    if (np.diff(knots) > 0).all():
        return knots
    distinct = ordered[np.append(True, ordered[1:] > ordered[:-1])]
    return _quantiles(distinct, n_terms) if len(distinct) > n_terms else None


def _quantiles(ordered: np.ndarray, n_parts: int) -> np.ndarray:
    below, remainder = np.divmod(np.arange(n_parts + 1) * (len(ordered) - 1), n_parts)
    low, high = ordered[below], ordered[np.minimum(below + 1, len(ordered) - 1)]
    return np.asarray(low + (high - low) * (remainder / n_parts))


def cubics_at(knots: np.ndarray) -> np.ndarray:
    """Return the terms' pieces, as `write_cubics` takes them."""
    widths, heights = np.diff(knots)[:, None], np.eye(len(knots))[:, 1:]
    chords = np.diff(heights, axis=0) / widths
    # The second derivatives are 0 at the ends, and within are those that make the slope continuous.
    curvatures = np.zeros_like(heights)
    if len(knots) > 2:
        spans, between = widths[:-1, 0] + widths[1:, 0], widths[1:-1, 0]
        system = np.diag(2 * spans) + np.diag(between, 1) + np.diag(between, -1)
        curvatures[1:-1] = np.linalg.solve(system, 6 * np.diff(chords, axis=0))
    slopes = chords - widths * (2 * curvatures[:-1] + curvatures[1:]) / 6
    last_slope = chords[-1] + widths[-1] * curvatures[-2] / 6
    pieces = np.zeros((len(knots) + 1, 4, len(knots) - 1))
    cubic_coefficients = np.diff(curvatures, axis=0) / (6 * widths)
    pieces[1:-1] = np.stack([heights[:-1], slopes, curvatures[:-1] / 2, cubic_coefficients], 1)
    pieces[0, :2] = heights[0], slopes[0]
    pieces[-1, :2] = heights[-1], last_slope
    return np.ascontiguousarray(pieces.transpose(2, 0, 1))


def spline_columns(x: np.ndarray, knots: np.ndarray, cubics: np.ndarray, n_jobs: int | None) -> np.ndarray:
    """Return the terms at each x, as (terms, rows)."""
    from gradfit.kernels.splines import write_cubics  # Numba is slow to load, and a schema alone needs none

    out, x = np.empty((len(cubics), len(x))), x.view()
    x.setflags(write=False)  # or the kernel would be compiled for each kind of array
    spans = split(len(x), out.size * _CELL_TIME)
    parallel_map(lambda span: write_cubics(x, knots, cubics, out, *span), spans, n_jobs)
    return out


def are_usable(knots: np.ndarray) -> bool:
    """Whether some knots rise, at a scale whose cubes neither overflow nor vanish."""
    widths = np.diff(knots)
    return bool(len(widths) and ((widths > 1 / _WIDEST) & (widths < _WIDEST)).all())
