"""What a model knows about one of its input columns."""

from dataclasses import dataclass

from gradfit.tables.cells.typed import Kind
from gradfit.tables.terms.levels import Levels

_NO_LEVELS = Levels()


@dataclass(frozen=True)
class Column:
    """One input column. A date is days since 1970-01-01, and a boolean is 0 or 1."""

    name: str
    kind: Kind = "number"
    levels: Levels = _NO_LEVELS
    format: str = ""  # the decimal mark or the order of a date's parts: it only breaks ties in later files
    unit: str = ""  # what was written beside the numbers
    true_share: float | None = None  # a boolean's mean in training, which a third answer counts as

    @property
    def shares(self) -> tuple[float, ...]:
        """The levels' frequencies in training."""
        return tuple(self.levels.shares.tolist())

    @property
    def width(self) -> int:
        """How many features the column becomes."""
        return len(self.levels) - 1 if self.kind == "category" else 1

    @property
    def feature_names(self) -> list[str]:
        if self.kind != "category":
            return [self.name]
        return [f"{self.name}[{level}]" for level in self.levels[1:]]
