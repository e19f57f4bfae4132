"""The arithmetic that an interior-point step does for each hinge. See `gradfit.descent.interior_point`.

`iterate` has the rows u, v, s and t, and a `direction` the changes of u, v and ψ.
"""

import numpy as np

from gradfit.kernels.compiler import kernel

POSITIVE_PART, NEGATIVE_PART, ROOM_ABOVE, ROOM_BELOW = range(4)


@kernel
def eliminate(
    iterate: np.ndarray, high: np.ndarray, target: float, predictor: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Solve the Newton equations for u·s = v·t = `target` in terms of the change dz of each hinge's argument.

    Return D, the slope ψ − D·q, and the changes of u and v where ψ stays: then dψ = D·(dz − q), with q the
    first change less the second. `predictor` is a direction whose second-order terms are allowed for."""
    u, v, s, t = iterate[POSITIVE_PART], iterate[NEGATIVE_PART], iterate[ROOM_ABOVE], iterate[ROOM_BELOW]
    du, dv, dpsi = predictor[0], predictor[1], predictor[2]
    weights, slopes, drifts = np.empty(len(u)), np.empty(len(u)), np.empty((2, len(u)))
    drift_u, drift_v = drifts[0], drifts[1]
    for i in range(len(u)):
        drift_u[i] = (target + du[i] * dpsi[i]) / s[i] - u[i]
    for i in range(len(u)):
        drift_v[i] = (target - dv[i] * dpsi[i]) / t[i] - v[i]
    for i in range(len(u)):
        weights[i] = 1 / (u[i] / s[i] + v[i] / t[i])
    for i in range(len(u)):
        slopes[i] = high[i] - s[i] - weights[i] * (drift_u[i] - drift_v[i])
    return weights, slopes, drifts


@kernel
def back_substitute(
    iterate: np.ndarray, weights: np.ndarray, drifts: np.ndarray, dz: np.ndarray
) -> tuple[np.ndarray, float, float]:
    """Return the direction that goes with `dz`, and how far the primal and the dual variables can go along it
    before one reaches 0, up to twice its length."""
    u, v, s, t = iterate[POSITIVE_PART], iterate[NEGATIVE_PART], iterate[ROOM_ABOVE], iterate[ROOM_BELOW]
    direction = np.empty((3, len(u)))
    du, dv, dpsi, drift_u, drift_v = direction[0], direction[1], direction[2], drifts[0], drifts[1]
    for i in range(len(u)):
        dpsi[i] = weights[i] * (dz[i] - (drift_u[i] - drift_v[i]))
    for i in range(len(u)):
        du[i] = drift_u[i] + u[i] * (dpsi[i] / s[i])
    for i in range(len(u)):
        dv[i] = drift_v[i] - v[i] * (dpsi[i] / t[i])
    primal = dual = 2.0
    for i in range(len(u)):
        if u[i] + primal * du[i] < 0:
            primal = -u[i] / du[i]
        if v[i] + primal * dv[i] < 0:
            primal = -v[i] / dv[i]
        if s[i] - dual * dpsi[i] < 0:
            dual = s[i] / dpsi[i]
        if t[i] + dual * dpsi[i] < 0:
            dual = -t[i] / dpsi[i]
    return direction, primal, dual


@kernel
def advance(iterate: np.ndarray, direction: np.ndarray, primal: float, dual: float, move: bool) -> float:
    """Return Σ u·s + v·t after a step of those lengths, and take the step if `move` is true."""
    u, v, s, t = iterate[POSITIVE_PART], iterate[NEGATIVE_PART], iterate[ROOM_ABOVE], iterate[ROOM_BELOW]
    du, dv, dpsi = direction[0], direction[1], direction[2]
    above = below = 0.0
    for i in range(len(u)):
        new_u, new_v = u[i] + primal * du[i], v[i] + primal * dv[i]
        new_s, new_t = s[i] - dual * dpsi[i], t[i] + dual * dpsi[i]
        above += new_u * new_s
        below += new_v * new_t
        if move:
            u[i], v[i], s[i], t[i] = new_u, new_v, new_s, new_t
    return above + below
