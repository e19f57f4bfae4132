"""What gradfit needs from a kind of X: rows to fit, and a way to answer for each new row."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from gradfit.inputs.table import Layout, Table
from gradfit.problem.basis import Basis
from gradfit.problem.settings import Settings
from gradfit.rows.block import Block

Values: TypeAlias = Any  # a NumPy array, or a tensor if the rows are on a GPU


class RowFunction(NamedTuple):
    """Something to work out for each new row and each target, such as a prediction."""

    # From a block without targets to (targets, rows), or to (targets, rows, parts). It can be pickled.
    compute: Callable[[Block], Values]
    layout: Layout  # how the rows are read
    basis: Basis  # that of the blocks which `compute` takes
    n_jobs: int | None
    parts: tuple[str, ...] = ()  # the names of one result's numbers, where it has several
    skips_gaps: bool = False  # whether a row in memory that lacks an input gets NaN, and not an error

    @property
    def row_shape(self) -> tuple[int, ...]:
        """The shape of one row's result."""
        target_axis = () if self.layout.flat else (len(self.layout.targets),)
        return (*target_axis, len(self.parts)) if self.parts else target_axis

    def by_row(self, values: Values) -> Values:
        """Put the rows of `compute`'s result first, and leave out the targets' axis if y was flat."""
        return values[0] if self.layout.flat else values.swapaxes(0, 1)


class Adapter(ABC):
    """One X, of one kind. `gradfit.inputs.lookup.adapter_for` picks the subclass."""

    @abstractmethod
    def table(
        self,
        y: Any,
        sample_weight: Any,
        settings: Settings,
        layout: Layout | None,
        rows_learnt: int | None,
        offset: Any = None,
    ) -> Table:
        """Pair X's rows with y, the weights and any offset. They must fit `layout`; without one, they set it.

        `rows_learnt` is None unless these rows are the next chunk of a stream, after that many. Labels that
        are new then become levels, in a wider layout.
        """

    @abstractmethod
    def map_rows(self, function: RowFunction, sample_weight: Any = None, offset: Any = None) -> Any:
        """Apply `function` to X's rows, and return a result for each in X's own kind of container."""
