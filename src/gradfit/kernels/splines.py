"""The values of cubics that are joined at knots."""

import numpy as np

from gradfit.kernels.compiler import kernel

_TILE = 512  # rows, whose pieces are found once for all the outputs


@kernel
def write_cubics(
    x: np.ndarray, knots: np.ndarray, cubics: np.ndarray, out: np.ndarray, start: int, stop: int
) -> None:
    """Write some rows of `out`, which is (functions, rows).

    `cubics` is (functions, pieces, 4), lowest power first. Piece p holds where p knots lie at or below x. Its
    variable is the distance from the knot that it starts at, and that of piece 0 is from the first knot."""
    pieces, distances = np.empty(_TILE, np.uint64), np.empty(_TILE)
    for first in range(start, stop, _TILE):
        tile = x[first : min(first + _TILE, stop)]
        pieces[:] = 0
        for knot in knots:
            for row in range(len(tile)):
                pieces[row] += np.uint64(tile[row] >= knot)
        for row in range(len(tile)):
            distances[row] = tile[row] - knots[max(int(pieces[row]) - 1, 0)]
        for function in range(len(cubics)):
            cubic, written = cubics[function], out[function, first:]
            for row in range(len(tile)):
                p, t = pieces[row], distances[row]
                written[row] = cubic[p, 0] + t * (cubic[p, 1] + t * (cubic[p, 2] + t * cubic[p, 3]))
