"""What a model knows about one of its input columns."""

from dataclasses import dataclass, field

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
    has_reference: bool = True  # whether a category's first level goes without a feature
    local_clock: bool = False  # whether a date with a time zone is read by that zone's clock, and not UTC's
    # The levels of a boolean as a category, if it came as yes and no. Only a new model needs them.
    answers: Levels = field(default=_NO_LEVELS, compare=False)

    @property
    def shares(self) -> tuple[float, ...]:
        """The levels' frequencies in training."""
        return tuple(self.levels.shares.tolist())

    @property
    def width(self) -> int:
        """How many features the column becomes."""
        return len(self.levels) - self.first_code if self.kind == "category" else 1

    @property
    def first_code(self) -> int:
        """The code of a category's first level that has a feature."""
        return 1 if self.has_reference else 0

    @property
    def reference(self) -> str | None:
        """The level that the others are measured against, if there is one."""
        return self.levels[0] if self.levels and self.has_reference else None

    @property
    def term_levels(self) -> tuple[str, ...]:
        """The levels that have a feature, in the features' order."""
        return self.levels[self.first_code :]

    @property
    def multiplies(self) -> tuple[str, ...]:
        """The categories among the factors of a formula's term, whose features are then mostly 0."""
        return ()

    @property
    def feature_names(self) -> list[str]:
        if self.kind != "category":
            return [self.name]
        return [f"{self.name}[{level}]" for level in self.term_levels]
