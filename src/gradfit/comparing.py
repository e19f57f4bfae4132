"""`gradfit.compare`, whose result can draw itself and so belongs above both `analysis` and `plot`."""

from functools import partial
from typing import TYPE_CHECKING, Any

from gradfit.analysis.comparing.comparison import Comparison
from gradfit.analysis.comparing.plan import Plan
from gradfit.inputs.lookup import as_table

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class DrawableComparison(Comparison):
    """Runs side by side, as a table or as a picture."""

    def plot(self, *, ax: "Axes | None" = None) -> "Axes":
        """Draw these runs, as `gradfit.plot.comparison` does."""
        from gradfit.plot.curves import comparison

        return comparison(self, ax=ax)


def compare(
    X: Any, y: Any = None, sample_weight: Any = None, *, offset: Any = None, **settings: Any
) -> DrawableComparison:
    """Fit the same rows in several ways, and set the results side by side.

    `settings` are `GDRegressor`'s parameters. Give a list for the one to vary, under its own name or as
    `methods`, `learning_rates`, `schedules`, `batch_sizes`, `optimizers`, `degrees`, `alphas`, `losses` or
    `formulas`. Several lists give every combination. With none, it compares batch, mini-batch and SGD.

    Ways of descending are judged by time and excess loss. With no `learning_rate`, they take plain steps on
    standardised columns. Degrees, penalties, losses and formulas are judged by held-out error. A run that
    diverges or falls short is a row of the result, and neither raises nor warns.

    Examples
    --------
    >>> X, y = [[0], [1], [2], [3]], [1, 3, 4, 7]
    >>> [run.status for run in compare(X, y, learning_rates=[1e-5, 0.2, 2])]
    ['too slow', 'converged', 'diverged']
    """
    found = Plan(settings).run(partial(as_table, X, y, sample_weight, offset=offset))
    return DrawableComparison(found.varied, found.runs, found.notes, found.data, found.optimum, found.error)
