"""A fit's statistics as plain data. `summary.py` says how they read."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields
from typing import Any

from gradfit.analysis.advice import Diagnostic
from gradfit.analysis.columns.importance import ColumnShare
from gradfit.analysis.display import number
from gradfit.analysis.scores import Misses
from gradfit.rows.source import Place

_DISTANCE_DIGITS = 2
_LEAST_P = 0.001  # smaller p-values lead to the same conclusion
_LARGEST_EXPONENT = 700  # of a ratio that a double can hold
_MOST_RATIO_DIGITS = 10
_LONG_T = 1e4  # from which a t is shown with an exponent


@dataclass(slots=True)
class Term:
    """A coefficient and its statistics. One that is not valid is None."""

    coef: float
    std_error: float | None = None
    t: float | None = None
    p_value: float | None = None
    ci_low: float | None = None
    ci_high: float | None = None

    def to_dict(self) -> dict[str, float | None]:
        return {name: getattr(self, name) for name in self.__slots__}

    def cells(self) -> list[str]:
        """Return the fields as text, for a row of a table."""
        t, p = _t_text(self.t), p_text(self.p_value)
        return [number(self.coef, 6), number(self.std_error), t, p, number(self.ci_low), number(self.ci_high)]

    def ratio_cells(self) -> list[str]:
        """Return `cells` with e to the power of the coefficient, whose interval is then the one shown."""
        return [
            *self.cells()[:4],
            *map(_ratio_text, (self.coef, self.ci_low, self.ci_high)),
        ]


def _ratio_text(coef: float | None) -> str:
    """Write e to a power in five digits or, if that is near 1, in enough for three of its distance from 1."""
    digits = 3 - math.floor(math.log10(abs(coef))) if coef and math.isfinite(coef) else 0
    return number(_ratio(coef), min(max(digits, 5), _MOST_RATIO_DIGITS))


def _ratio(coef: float | None) -> float | None:
    return None if coef is None or coef > _LARGEST_EXPONENT else math.exp(coef)


@dataclass(slots=True)
class ColumnTest:
    """The test that all of a column's coefficients are 0, and the inflation of their variance."""

    f: float | None
    p_value: float | None
    df: int  # the coefficients that the rows settle
    vif: float | None


@dataclass(slots=True)
class InfluentialRow:
    """A row that moves the fit. One of leverage 1 is fitted exactly, and has no distance or residual."""

    row: int  # among those that the user gave, counting from 0
    place: str | None  # in a file, such as "line 12"
    cooks_distance: float | None
    leverage: float | None
    studentized_residual: float | None  # in standard errors of a fit without this row

    def name(self) -> str:
        return Place(self.row, self.place).name()

    def distance_text(self) -> str:
        """Write Cook's distance, or why there is none."""
        return "leverage 1" if self.cooks_distance is None else f"{self.cooks_distance:.{_DISTANCE_DIGITS}g}"

    def as_printed(self) -> "InfluentialRow":
        """Return no more than the summary prints. With all their digits, the rest would tell of its cells."""
        distance = self.cooks_distance and float(self.distance_text())
        return InfluentialRow(self.row, self.place, distance, None, None)


def _t_text(t: float | None) -> str:
    if t is None:
        return "-"
    return f"{t:z.2f}" if abs(t) < _LONG_T else f"{t:.2g}"


def p_text(p: float | None) -> str:
    """Write a p-value to three decimals."""
    if p is None:
        return "-"
    return f"<{_LEAST_P}" if p < _LEAST_P else f"{p:.3f}"


@dataclass(repr=False)
class Results:
    """The fields of a `Summary`."""

    target: str
    rows_used: int
    converged: bool
    r2: float
    adjusted_r2: float | None
    rmse: float
    mae: float
    terms: Mapping[str, Term]
    r2_about: str = "mean"  # or "zero", for a fit through the origin
    degrees_of_freedom: int | None = None
    residual_std_error: float | None = None
    level: float = 0.95
    covariance: str | None = None  # "classical", "HC0" to "HC3", "cluster" or "HAC"; None without errors
    no_std_errors_because: str | None = None
    no_robust_error: list[str] = field(default_factory=list)  # terms that rest on a row of leverage 1
    clusters: dict[str, int] = field(default_factory=dict)  # how many there are, in each way
    nested_in_clusters: list[str] = field(default_factory=list)  # categories, whose levels have no errors
    repaired_covariance: bool = False  # whether a two-way covariance had negative eigenvalues
    lags: int | None = None  # of Newey and West's errors
    ordered_by: str | None = None  # the date column in whose order they took the rows
    not_ordered_by: str | None = None  # one with ties, whose order the rows are not in
    f: float | None = None  # tests all the terms but the intercept
    f_p_value: float | None = None
    f_degrees_of_freedom: list[int] = field(default_factory=list)  # of its numerator and its denominator
    aic: float | None = None
    bic: float | None = None
    columns: dict[str, ColumnTest] = field(default_factory=dict)
    influential_rows: list[InfluentialRow] = field(default_factory=list)
    summed_up: dict[str, int] = field(default_factory=dict)  # the terms of each category that gets one line
    listed_terms: list[str] = field(default_factory=list)  # the other terms, if there is such a category
    zero_terms: int = 0  # that an L1 penalty has set to 0
    autocorrelation: float | None = None  # of the residuals of neighbouring rows
    reference_levels: Mapping[str, str] = field(default_factory=dict)
    date_columns: list[str] = field(default_factory=list)
    filled: dict[str, int] = field(default_factory=dict)  # the gaps that training filled, by column
    not_identified: list[str] = field(default_factory=list)  # terms whose coefficients the rows do not settle
    inflated: dict[str, float] = field(default_factory=dict)  # the huge VIFs, the least significant first
    collinear: list[list[str]] = field(default_factory=list)
    # For each of those groups, the levels that coincide, if no spare column accounts for them.
    collinear_levels: list[list[str]] = field(default_factory=list)
    constant_columns: list[str] = field(default_factory=list)
    spare_columns: list[str] = field(default_factory=list)  # can be dropped without changing the fit
    give_away: list[str] = field(default_factory=list)
    n_columns: int = 0
    own_terms: Misses | None = None  # for a loss other than the squared error, or a function of the target
    # The input columns that explain most, if there are several.
    leading: Sequence[ColumnShare] = field(default_factory=list)
    diagnostics: Sequence[Diagnostic] = field(default_factory=list)
    # These are for a loss with a link.
    statistic: str = "t"  # or "z": then each term's `t` is normal, and each F is a χ² over its df
    classes: list[str] = field(default_factory=list)
    deviance: float | None = None
    null_deviance: float | None = None  # of the intercept and any offset alone
    dispersion: float | None = None  # Pearson's χ² over its degrees of freedom
    separated_rows: int = 0  # that the fit tells without error, and that the standard errors leave out

    @property
    def ratio_name(self) -> str | None:
        """What e to the power of a coefficient is, if the loss has a link."""
        if self.deviance is None or self.own_terms is None:
            return None
        return {"logistic": "odds ratio", "poisson": "rate ratio"}.get(self.own_terms.loss, "mean ratio")

    def to_dict(self) -> dict[str, Any]:
        """Return every field as plain data, ready for JSON."""
        data = {each.name: getattr(self, each.name) for each in fields(self)}
        data["own_terms"] = self.own_terms and asdict(self.own_terms)
        data["columns"] = {name: asdict(test) for name, test in self.columns.items()}
        data["influential_rows"] = [asdict(row) for row in self.influential_rows]
        data["leading"] = [asdict(share) for share in self.leading]
        data["diagnostics"] = [asdict(diagnostic) for diagnostic in self.diagnostics]
        data["reference_levels"] = dict(self.reference_levels)
        data["ratios"] = (
            {name: _ratio(term.coef) for name, term in self.terms.items()} if self.ratio_name else {}
        )
        return data | {"terms": {name: term.to_dict() for name, term in self.terms.items()}}
