"""What all the benchmarks share: data, timing, and the table of ratios."""

import gc
import importlib
import sys
import time
import tracemalloc
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

_BUDGET, _LONG_CALL = 0.5, 4.0  # seconds: for all of a contender's tries, and for a call that gets only one
_FEWEST_TRIES, _MOST_TRIES = 3, 500
_HOPELESS = 3  # times the quickest peer's first call, and `_BUDGET` more: such a peer is not timed again


MARGIN = 1e-9  # by which gradfit's figure may exceed the peer's: a few times its default tolerance


class LessAccurate(Exception):
    """gradfit's answer is worse than the peer's, so their times cannot be compared."""


class Skipped(Exception):
    """A group cannot run on this machine. The message says what it needs."""


@dataclass
class Row:
    """One job, timed for gradfit and for its fastest peer. `check` says how right each answer was."""

    HEADER = (
        "| Job | gradfit | Peer | Its time | Ratio | Answers (gradfit; peer) |\n|---|--:|---|--:|--:|---|"
    )

    job: str
    seconds: float
    peer: str
    peer_seconds: float
    check: str
    floor: float = 1.0

    @property
    def ratio(self) -> float:
        return self.peer_seconds / self.seconds

    @property
    def order(self) -> float:
        """Its place in a table: the worst ratio comes first."""
        return self.ratio

    def line(self) -> str:
        ratio = f"{self.ratio:.2f}×" if self.ratio < 10 else f"{self.ratio:.0f}×"
        flag = f" (below the floor of {self.floor:g}×)" * (self.ratio < self.floor)
        times = f"{duration(self.seconds)} | {self.peer} | {duration(self.peer_seconds)}"
        return f"| {self.job} | {times} | {ratio}{flag} | {self.check} |"


class YardstickRow(Row):
    """gradfit beside something that is no rival: one read of X, a limit, or its own time on other rows."""

    HEADER = "| Job | gradfit | Yardstick | Its time | Ratio | Answers |\n|---|--:|---|--:|--:|---|"


def table(rows: list[Row]) -> str:
    """In Markdown, a table for each kind of row."""
    tables = []
    for kind in sorted({type(row) for row in rows}, key=lambda kind: kind is YardstickRow):
        of_kind = sorted((row for row in rows if type(row) is kind), key=lambda row: row.order)
        tables.append("\n".join([kind.HEADER, *(row.line() for row in of_kind)]))
    return "\n\n".join(tables)


def measure(name: str) -> list[Row]:
    warnings.filterwarnings("ignore", module="sklearn|onedal|statsmodels|scipy|glum|skglm")
    warnings.filterwarnings("ignore", "Maximum number of iterations")
    warnings.filterwarnings("ignore", "The penalty is on the coefficients")
    module, _, section = name.partition(":")
    rows = []
    for row in getattr(importlib.import_module(f"benchmarks.{module}"), section or "rows")():
        print(row.line(), file=sys.stderr, flush=True)
        rows.append(row)
    return rows


def duration(seconds: float) -> str:
    for unit, size in (("s", 1), ("ms", 1e-3)):
        if seconds >= 0.9995 * size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds * 1e6:.3g} µs"


def _timed(call: Callable):
    started = time.perf_counter()
    result = call()
    return time.perf_counter() - started, result


def warmed_up(call: Callable):
    """About how long a call takes, and its first result. A quick one is repeated, as it may have imported."""
    seconds, result = _timed(call)
    return _timed(call)[0] if seconds < _BUDGET else seconds, result


def tries_for(seconds: float, budget: float = _BUDGET) -> int:
    """How many calls of about this length to time."""
    return 1 if seconds > _LONG_CALL else min(max(int(budget / seconds), _FEWEST_TRIES), _MOST_TRIES)


def least_time(call: Callable, tries: int) -> float:
    """It pauses first, since BLAS's threads spin for a while after another contender's last call."""
    gc.collect()
    time.sleep(0.15)
    return min(_timed(call)[0] for _ in range(tries))


def best_time(call: Callable, budget: float = _BUDGET, tries: int = 0):
    """The shortest of `tries` calls, or of as many as fit in `budget` seconds, and the first result."""
    seconds, result = warmed_up(call)
    return least_time(call, tries or tries_for(seconds, budget)), result


def extra_memory(call) -> int:
    """The peak of what NumPy and Numba allocate during a call, in bytes."""
    call()
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


@dataclass
class Race:
    """gradfit against the fastest of some peers, with as many tries. `judge` turns a result into a figure,
    which is lower for a better answer. gradfit's must be within `margin` of the peer's, or lower."""

    job: str
    ours: Callable
    peers: dict[str, Callable]
    judge: Callable
    floor: float = 1.0
    label: str = "excess"
    relative: bool = False  # whether to show each figure's excess over the lowest of all
    timed: dict[str, tuple] = field(default_factory=dict)  # peers timed elsewhere: their seconds and results
    tries: int = 0  # how many calls those had, which every other contender then gets too
    kind: type[Row] = Row
    margin: float = MARGIN

    def run(self) -> Row:
        timed = {name: warmed_up(call) for name, call in self.peers.items()} | self.timed
        quickest = min(seconds for seconds, _ in timed.values())
        tries = self.tries or tries_for(quickest)
        for name, call in self.peers.items():
            if timed[name][0] < _HOPELESS * quickest + _BUDGET:
                timed[name] = least_time(call, tries), timed[name][1]
        seconds, result = best_time(self.ours, tries=tries)
        peer = min(timed, key=lambda name: timed[name][0])
        marks = [self.judge(answer) for answer in (result, timed[peer][1])]
        if self.relative:
            lowest = min(
                *marks, *(self.judge(answer) for name, (_, answer) in timed.items() if name != peer), np.inf
            )
            marks = [mark / lowest - 1 for mark in marks]
        figures = "; ".join(f"{mark:.2g}" for mark in marks)
        if self.kind is Row and not marks[0] <= marks[1] + self.margin:
            raise LessAccurate(f"{self.job}: {self.label} {figures}, against {peer}.")
        return self.kind(self.job, seconds, peer, timed[peer][0], f"{self.label} {figures}", self.floor)


def awkward(n: int, d: int, seed: int = 0):
    """Correlated, off-centre, badly scaled columns, and a noisy linear target."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, d))
    X += 2 * rng.standard_normal((n, 1))
    y = 5 + X @ rng.standard_normal(d) + rng.standard_normal(n)
    X += rng.uniform(-20, 20, d)
    X *= 10 ** rng.uniform(-2, 3, d)
    return X, y


def independent(n: int, d: int, seed: int = 0):
    """Standard normal columns. There, SGD at a small constant rate ends at an excess loss near rate·d/2,
    whatever its order of rows. With correlated columns, chance moves that tenfold."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, d))
    return X, 5 + X @ rng.standard_normal(d) + rng.standard_normal(n)


def excess_of(X, y, w=None):
    """A judge: the excess squared loss of a model with `coef_` and `intercept_`, by NumPy in float64."""
    root = np.ones(len(y)) if w is None else np.sqrt(w)
    centre, step = X[:: max(len(X) // 1000, 1)].mean(0, dtype=float), max(2**22 // X.shape[1], 1)

    def blocks():
        for start in range(0, len(y), step):
            rows = slice(start, start + step)
            yield np.c_[root[rows], (X[rows] - centre) * root[rows, None]], y[rows] * root[rows]

    gram = sum(A.T @ A for A, _ in blocks())
    scale = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1))
    inverse = np.linalg.pinv(gram / scale / scale[:, None], 1e-13, hermitian=True) / scale / scale[:, None]

    def judge(model):
        coef = np.asarray(model.coef_, dtype=float)
        theta, slope, squares = np.r_[model.intercept_ + centre @ coef, coef], 0, 0
        for A, target in blocks():
            residual = A @ theta - target
            slope, squares = slope + residual @ A, squares + residual @ residual
        gap = slope @ inverse @ slope  # exact for a quadratic, and free of cancellation
        return gap / (squares - gap)

    return judge
