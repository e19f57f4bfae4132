"""What the terms miss: a bend along a column, or a season in a date."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np

from gradfit.analysis.diagnostics.trial import FALSE_ALARM, Dependence, Gain, Trial, indicators

_WORTH_A_TERM = 0.02  # of the unexplained variance: less would cut the errors by under 1%
_MOST_BENDS = 5  # in one remedy
_TRIED_COLUMNS = 5  # the most promising, which get the full test
_SKEWED = 2.0  # that of an exponential column. Beyond it a few rows steer a polynomial, so a log is tried.
_FEWEST_REPEATS = 6  # of some month or weekday in a later year or week: fewer cannot show that it recurs
_RECURS_BY_CHANCE = 0.01

_THURSDAY = 3  # the weekday of 1970-01-01, from Monday
_HOURS_A_DAY = 24
_TICK = 1e-6  # of an hour, by which a time that is counted in days may fall short of it

Curve = Literal["square", "cube", "log", "spline"]


class Bend(NamedTuple):
    """A term of the model along which the residuals curve."""

    term: str
    curve: Curve
    gain: Gain


class Season(NamedTuple):
    """A date column, and the formula's function for the cycle in which the residuals recur."""

    date: str
    cycle: str
    gain: Gain


def find_bends(
    trial: Trial, terms: Mapping[str, np.ndarray], dependences: Sequence[Dependence], may_log: bool
) -> list[Bend]:
    """Find the terms that a curve would fit better, the strongest first. Each allows for those before it.

    `may_log` says that a term which is positive in these rows is so in the whole table."""
    left, bends = dict(terms), list[Bend]()
    while left and len(bends) < _MOST_BENDS:
        tried = (
            _bend(trial, name, left[name], dependences, FALSE_ALARM / len(terms), may_log)
            for name in _most_promising(trial, left)
        )
        if not (bend := next(filter(None, tried), None)):
            break
        bends.append(bend)
        trial = bend.gain.after
        del left[bend.term]
    return bends


def _standardised(values: np.ndarray) -> np.ndarray:
    centred = values - values.mean(0)
    largest = abs(centred).max(0)
    return np.asarray(centred / np.where(largest > 0, largest, 1.0))


def _most_promising(trial: Trial, terms: Mapping[str, np.ndarray]) -> list[str]:
    """Rank the terms by about what their square and cube would explain, all in a few products."""
    if len(terms) == 1:
        return list(terms)
    values = _standardised(np.array(list(terms.values())).T)
    power, explained = values, np.zeros(len(terms))
    for _ in ("square", "cube"):
        power = power * values
        new = trial.unexplained(power)
        lengths = np.einsum("ij,ij->j", new, new)
        is_new = lengths > np.finfo(float).eps * np.square(trial.root_weights).sum()
        explained[is_new] += np.square(trial.residuals @ new)[is_new] / lengths[is_new]
    best = np.argsort(-explained, kind="stable")[:_TRIED_COLUMNS]
    names = list(terms)
    return [names[at] for at in best if explained[at] > _WORTH_A_TERM * trial.squares / 2]


def _bend(
    trial: Trial,
    term: str,
    values: np.ndarray,
    dependences: Sequence[Dependence],
    chance: float,
    may_log: bool,
) -> Bend | None:
    def gain(start: Trial, *columns: np.ndarray) -> Gain | None:
        return start.gain(np.column_stack(columns), dependences, _WORTH_A_TERM, chance / 2)

    x = _standardised(values)
    square = x * x
    cube = square * x
    found = []
    if quadratic := gain(trial, square):
        found.append(Bend(term, "square", quadratic))
    if (not quadratic or gain(quadratic.after, cube)) and (cubic := gain(trial, square, cube)):
        found.append(Bend(term, "cube", cubic))
    is_skewed = may_log and values.min() > 0 and cube.mean() > _SKEWED * square.mean() ** 1.5
    if is_skewed and (logarithmic := gain(trial, np.log(values))):
        found.append(Bend(term, "log", logarithmic))
    return max(found, key=lambda bend: bend.gain.share, default=None)


def _cycles(days: np.ndarray) -> dict[str, tuple[np.ndarray, int]]:
    """For each cycle: which month, day or hour each row is in, and how many of those make a turn."""
    whole_days = np.floor(days).astype(np.int64)
    months = whole_days.astype("datetime64[D]").astype("datetime64[M]").astype(np.int64)
    hours = np.floor(days * _HOURS_A_DAY + _TICK).astype(np.int64)
    return {"month": (months, 12), "weekday": (whole_days + _THURSDAY, 7), "hour": (hours, _HOURS_A_DAY)}


def find_seasons(
    trial: Trial, date: str, days: np.ndarray, dependences: Sequence[Dependence]
) -> list[Season]:
    """Find the cycles of a date in which the residuals recur. Each allows for those before it."""
    cycles, seasons = _cycles(days), list[Season]()
    while cycles:
        found = []
        for cycle, (periods, length) in cycles.items():
            if gain := _of_cycle(trial, periods, length, dependences):
                found.append(Season(date, cycle, gain))
        if not found:
            break
        seasons.append(max(found, key=lambda season: season.gain.share))
        trial = seasons[-1].gain.after
        del cycles[seasons[-1].cycle]
    return seasons


def _of_cycle(
    trial: Trial, periods: np.ndarray, length: int, dependences: Sequence[Dependence]
) -> Gain | None:
    """Return what a term for each month, say, explains. A sine wave, of two terms, is the keener test."""
    phases, chance = periods % length, FALSE_ALARM / 4
    if len(np.unique(periods)) - len(np.unique(phases)) < _FEWEST_REPEATS:
        return None
    columns, angles = indicators(phases), 2 * np.pi * phases / length
    gain = trial.gain(columns, (), _WORTH_A_TERM, chance=1.0)
    if not (gain and _recurs(trial, gain.after, periods, length)):
        return None
    wave = np.column_stack([np.sin(angles), np.cos(angles)])
    is_real = any(trial.gain(each, dependences, _WORTH_A_TERM, chance) for each in (wave, columns))
    return gain if is_real else None


def _recurs(before: Trial, after: Trial, periods: np.ndarray, length: int) -> bool:
    """Whether one January is like the next, say: an F test on each period's mean, as one observation.

    The rows of a single hot summer would otherwise pass for a season."""
    from scipy.special import fdtrc

    distinct, codes = np.unique(periods, return_inverse=True)
    weights = np.bincount(codes, np.square(before.root_weights))
    without, within = (
        np.square(np.bincount(codes, trial.root_weights * trial.residuals) / weights).sum()
        for trial in (before, after)
    )
    n_phases = len(np.unique(distinct % length))
    repeats = len(distinct) - n_phases
    f = max(without - within, 0.0) / (n_phases - 1) / (within / repeats)
    return bool(fdtrc(n_phases - 1, repeats, f) < _RECURS_BY_CHANCE)
