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


def table(rows: list[Row]) -> str:
    """Rows of one kind, in Markdown."""
    if not rows:
        return ""
    return "\n".join([rows[0].HEADER, *(row.line() for row in sorted(rows, key=lambda row: row.order))])


def measure(name: str) -> list[Row]:
    warnings.filterwarnings("ignore", module="sklearn|statsmodels|scipy|glum|skglm")
    warnings.filterwarnings("ignore", "Maximum number of iterations")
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


def best_time(call: Callable, budget: float = 0.5, tries: int = 0):
    """The shortest of several calls, after one that compiles and warms up, and that call's result.

    It makes `tries` calls, or else as many as fit in the `budget` of seconds.
    It pauses first, since BLAS's threads spin for a while after another contender's last call."""
    gc.collect()
    time.sleep(0.15)
    started = time.perf_counter()
    result = call()
    times = [time.perf_counter() - started]
    deadline = time.perf_counter() + budget

    def wants_another() -> bool:
        if tries:
            return len(times) <= tries
        return len(times) < 2 or (len(times) < 3 and times[-1] < 2 * budget) or time.perf_counter() < deadline

    while wants_another():
        started = time.perf_counter()
        call()
        times.append(time.perf_counter() - started)
    return min(times), result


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
    """gradfit against the fastest of some peers. `judge` turns any contender's result into a figure."""

    job: str
    ours: Callable
    peers: dict[str, Callable]
    judge: Callable
    floor: float = 1.0
    label: str = "excess"
    slow: set[str] = field(default_factory=set)  # peers that take many seconds, and are timed once
    relative: bool = False  # whether to show each figure's excess over the lowest of all
    timed: dict[str, tuple] = field(default_factory=dict)  # peers timed elsewhere: their seconds and results
    tries: int = 0  # how many calls those had, which gradfit then gets too

    def run(self) -> Row:
        seconds, result = best_time(self.ours, tries=self.tries)
        timed = dict(self.timed)
        for name, call in self.peers.items():
            if name in self.slow:
                started = time.perf_counter()
                answer = call()
                timed[name] = time.perf_counter() - started, answer
            else:
                timed[name] = best_time(call)
        peer = min(timed, key=lambda name: timed[name][0])
        marks = [self.judge(answer) for answer in (result, timed[peer][1])]
        if self.relative:
            lowest = min(
                *marks, *(self.judge(answer) for name, (_, answer) in timed.items() if name != peer), np.inf
            )
            marks = [mark / lowest - 1 for mark in marks]
        figures = "; ".join(f"{mark:.2g}" for mark in marks)
        return Row(self.job, seconds, peer, timed[peer][0], f"{self.label} {figures}", self.floor)


def awkward(n: int, d: int, seed: int = 0):
    """Correlated, off-centre, badly scaled columns, and a noisy linear target."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, d))
    X += 2 * rng.standard_normal((n, 1))
    y = 5 + X @ rng.standard_normal(d) + rng.standard_normal(n)
    X += rng.uniform(-20, 20, d)
    X *= 10 ** rng.uniform(-2, 3, d)
    return X, y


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
