"""How gradfit's own time and memory grow with the levels of a category."""

from dataclasses import dataclass
from functools import partial

from benchmarks.harness import best_time, duration, extra_memory
from benchmarks.specialists import panel
from gradfit import GDRegressor

LEVELS = (100, 300, 1000, 3000, 10_000, 30_000, 100_000)
ROWS_PER_LEVEL = 10
FITS = {  # the settings for a table of n rows
    "Least squares": lambda n: {},
    "Huber": lambda n: {"loss": "huber"},
    "Lasso": lambda n: {"alpha": 5 / n, "l1_ratio": 1},  # keeps about half of the levels
    "Quantile 0.9": lambda n: {"loss": "quantile", "quantile": 0.9},
}


@dataclass
class LevelsRow:
    """The time and the peak of memory of each fit, on one table."""

    HEADER = f"| Levels | Rows | {' | '.join(FITS)} |\n|--:|--:|{'--:|' * len(FITS)}"

    levels: int
    cells: list[str]

    @property
    def order(self) -> float:
        return self.levels

    def line(self) -> str:
        return f"| {self.levels:,} | {self.levels * ROWS_PER_LEVEL:,} | {' | '.join(self.cells)} |"


def measured(X, y, settings) -> str:
    fit = partial(GDRegressor(**settings).fit, X, y)
    seconds, model = best_time(fit)
    cell = f"{duration(seconds)}, {extra_memory(fit) / 1e6:.3g} MB"
    return cell if model.converged_ else f"{cell} (not converged)"


def rows(shrink=1):
    for levels in LEVELS:
        if levels <= LEVELS[-1] // shrink:
            X, y = panel(levels * ROWS_PER_LEVEL, [levels])
            yield LevelsRow(levels, [measured(X, y, settings(len(y))) for settings in FITS.values()])
