"""A fit's statistics as plain data, and how they read."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields
from itertools import islice, zip_longest
from typing import Any

from gradfit.analysis.advice import Advice, Diagnostic, few_clusters_caveat, in_python
from gradfit.analysis.columns.importance import Share
from gradfit.analysis.display import (
    clipped,
    counted,
    harmless,
    html_table,
    html_text,
    listed,
    number,
    text_table,
)
from gradfit.analysis.scores import Misses
from gradfit.rows.source import Place

SHOWN_TERMS = 60  # about a screenful
_SHOWN_GROUPS = 10  # of collinear columns
_SHOWN_COLUMNS = 20  # whose tests are printed
_SHOWN_SHARES = 4
_SHOWN_INFLATIONS = 3
_DISTANCE_DIGITS = 2
_LEAST_P = 0.001  # smaller p-values lead to the same conclusion
# Poisson errors are too small by the root of the dispersion: from here on by a tenth, which is worth a word
# if it is also this many standard errors above 1.
_OVERDISPERSED, _BEYOND_CHANCE = 1.2, 3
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
        t, p = _t_text(self.t), _p_text(self.p_value)
        return [number(self.coef, 6), number(self.std_error), t, p, number(self.ci_low), number(self.ci_high)]

    def ratio_cells(self) -> list[str]:
        """Return `cells` with e to the power of the coefficient, whose interval is then the one shown."""
        return [
            *self.cells()[:4],
            *map(_ratio_text, (self.coef, self.ci_low, self.ci_high)),
        ]


def _ratio_text(coef: float | None) -> str:
    """Five digits; or, for a ratio near 1, enough for three of its distance from 1."""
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

    def as_printed(self) -> "InfluentialRow":
        """Return no more than the summary prints. With all their digits, the rest would tell of its cells."""
        distance = self.cooks_distance and float(f"{self.cooks_distance:.{_DISTANCE_DIGITS}g}")
        return InfluentialRow(self.row, self.place, distance, None, None)


def _t_text(t: float | None) -> str:
    if t is None:
        return "-"
    return f"{t:z.2f}" if abs(t) < _LONG_T else f"{t:.2g}"


def _p_text(p: float | None) -> str:
    if p is None:
        return "-"
    return f"<{_LEAST_P}" if p < _LEAST_P else f"{p:.3f}"


@dataclass(repr=False)
class Summary:
    """How well a model fits some rows, and how far to trust each coefficient. See `gradfit.summarize`."""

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
    leading: Sequence[Share] = field(default_factory=list)  # the input columns that explain most, if several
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
        """Plain data, ready for JSON."""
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

    def heading(self) -> str:
        target = f"{self.target} (the chance of {self.classes[1]})" if self.classes else self.target
        heading = f"{target}, from {counted(self.rows_used, 'row')}"
        return heading if self.converged else f"{heading} (not converged)"

    def lead(self) -> list[str]:
        """Return a sentence on the columns that explain most, if any are known."""
        if not self.leading:
            return []
        shares = [f"{clipped(each.column)} {each.share:.0%}" for each in self.leading[:_SHOWN_SHARES]]
        return [f"Of what the model explains: {', '.join(shares)}"]

    def table(self, limit: int | None = SHOWN_TERMS) -> list[list[str]]:
        """The header and a row for each of the first `limit` terms, as text.

        With a limit, a category that is `summed_up` has one row, and the `zero_terms` have none."""
        level = f"{self.level * 100:g}%"
        ratio = [self.ratio_name] if self.ratio_name else []
        header = [
            "term",
            "coefficient",
            "std error",
            self.statistic,
            "p",
            *ratio,
            f"{level} low",
            f"{level} high",
        ]
        rows = [header]
        unsettled = set(self.not_identified)
        for name in islice(self._table_terms(limit), limit):
            term = self.terms[name]
            cells = term.ratio_cells() if ratio else term.cells()
            if name in unsettled:
                cells = ["not identified", *"-" * (len(cells) - 1)]
            rows.append([clipped(name), *cells])
        for name, n_terms in self.summed_up.items() if limit else ():
            rows.append([f"{clipped(name)}[...]", counted(n_terms, "term"), *[""] * (len(header) - 2)])
        return rows if self.covariance else [row[:2] + row[5 : 5 + len(ratio)] for row in rows]

    def _table_terms(self, limit: int | None) -> Sequence[str] | Mapping[str, Term]:
        if not limit:
            return self.terms
        names = self.listed_terms if self.summed_up else self.terms
        return [name for name in names if self.terms[name].coef] if self.zero_terms else names

    def column_table(self) -> list[list[str]]:
        """The header and the test of each column that has several terms, as text. Without one it is empty."""
        rows = []
        for name, test in self.columns.items():
            if test.f is not None and (test.df > 1 or name in self.summed_up):
                rows.append(
                    [
                        clipped(name),
                        f"{test.df:,}",
                        number(test.f * test.df if self.statistic == "z" else test.f),
                        _p_text(test.p_value),
                        number(test.vif, 3),
                    ]
                )
        name = "chi2" if self.statistic == "z" else "F"
        return [["whole column", "df", name, "p", "VIF"], *rows[:_SHOWN_COLUMNS]] if rows else []

    def tests(self) -> list[str]:
        """Return a line each on the whole fit, on variance inflation, and on the most influential rows."""
        if self.deviance is not None:
            facts = self._deviances()
        elif self.aic is None:
            return []
        else:
            facts = [
                f"Residual std error {number(self.residual_std_error)} on {self.degrees_of_freedom:,} df"
            ]
        if self.f is not None and self.statistic == "z":
            (count,) = self.f_degrees_of_freedom
            facts.append(f"Wald chi2({count}) {number(self.f * count, 7)} (p {_p_text(self.f_p_value)})")
        elif self.f is not None:
            numerator, denominator = self.f_degrees_of_freedom
            facts.append(f"F({numerator}, {denominator}) {number(self.f, 7)} (p {_p_text(self.f_p_value)})")
        lines = ["   ".join(facts if self.aic is None else [*facts, f"AIC {self.aic:,.1f}"])]
        inflations = [(test.vif, name) for name, test in self.columns.items() if test.vif is not None]
        if inflations and len(self.columns) > 1:
            largest = sorted(inflations, key=lambda each: -each[0])[:_SHOWN_INFLATIONS]
            words = [f"{clipped(name)} {number(vif, 3)}" for vif, name in largest]
            lines.append(f"Largest variance inflation (VIF): {', '.join(words)}")
        if rows := self.influential_rows:
            counting = "" if rows[0].place else ", counting from 0"
            words = []
            for row in rows:
                size = (
                    "leverage 1"
                    if row.cooks_distance is None
                    else f"{row.cooks_distance:.{_DISTANCE_DIGITS}g}"
                )
                words.append(f"{row.place or f'row {row.row}'} ({size})")
            lines.append(f"Most influential rows (Cook's distance{counting}): {', '.join(words)}")
        return lines

    def _deviances(self) -> list[str]:
        freedom = f" on {self.degrees_of_freedom:,} df" if self.degrees_of_freedom else ""
        null = "" if self.null_deviance is None else f" (null {number(self.null_deviance, 6)})"
        facts = [f"Deviance {number(self.deviance, 6)}{freedom}{null}"]
        if self.dispersion is not None and not self.classes:
            facts.append(f"Dispersion {number(self.dispersion, 3)}")
        return facts

    def scores(self) -> list[str]:
        """Return a line on how well the model fits, and one more if its target has other units."""
        name = "R2" if self.r2_about == "mean" else "R2 about zero"
        adjusted = "" if self.adjusted_r2 is None else f" (adjusted {self.adjusted_r2:z.4f})"
        r2, own = f"{name} {self.r2:z.4f}{adjusted}", self.own_terms
        as_fitted = f"{r2}   RMSE {number(self.rmse)}   MAE {number(self.mae)}"
        if own is None:
            return [as_fitted]
        if own.target == self.target:
            return [own.text(r2)]
        in_own_units = f"In the units of {own.target}: {own.text()}"
        return [in_own_units] if own.quantile else [as_fitted, in_own_units]

    def footnotes(self, limit: int | None = SHOWN_TERMS) -> list[str]:
        """Return the sentences that say how to read `table`."""
        notes = []
        if limit is not None and (n_hidden := len(self._table_terms(limit)) - limit) > 0:
            notes.append(f"... and {counted(n_hidden, 'more term')}.")
        if limit and self.summed_up:
            notes.append(
                "[...] stands for a category's levels, which to_dict(), --json and `gradfit show` list."
            )
        if limit and self.zero_terms:
            notes.append(f"Not shown: {counted(self.zero_terms, 'term')} that the penalty set to 0.")
        if self.separated_rows:
            notes.append(
                f"The standard errors leave out {counted(self.separated_rows, 'separated row')}. Without "
                "those, a term that is not identified has no best value."
            )
        elif self.not_identified:
            notes.append(
                "Not identified: any value would fit equally well, as other terms can make up for it. "
                "The model holds an arbitrary one."
            )
        if levels := [f"{name}[{level}]" for name, level in self.reference_levels.items()]:
            notes.append(f"Levels are measured against {listed(levels)}.")
        if self.ratio_name and self.covariance:
            notes.append(f"The intervals are those of the {self.ratio_name}s.")
        if self.date_columns:
            notes.append(f"Dates ({listed(self.date_columns)}) count in days since 1970-01-01.")
        if self.filled:
            notes.append(
                f"Filled {counted(sum(self.filled.values()), 'gap')} in {listed(list(self.filled))}. "
                "A number got its mean and a term [missing], and a category the level (missing)."
            )
        if self.no_std_errors_because:
            notes.append(f"No standard errors: {self.no_std_errors_because}.")
        elif self.covariance != "classical":
            notes += self._notes_on_errors()
        if self.no_robust_error:
            notes.append(
                f"No robust error for {listed(self.no_robust_error)}: a row behind it has leverage 1, as "
                "the only row of a level has, so its residual is 0 whatever its noise."
            )
        return notes

    def _notes_on_errors(self) -> list[str]:
        if self.covariance == "cluster":
            ways = [
                f"{listed([name])} ({counted(count, 'cluster')})" for name, count in self.clusters.items()
            ]
            notes = [f"Standard errors are clustered by {' and '.join(ways)}."]
        elif self.covariance == "HAC":
            order = f"in order of {listed([self.ordered_by])}" if self.ordered_by else "in the table's order"
            lags = counted(self.lags or 0, "lag")
            notes = [f"Standard errors are Newey and West's, over {lags}, with the rows {order}."]
        else:
            notes = [f"Standard errors are robust to uneven noise ({self.covariance})."]
        if nested := self.nested_in_clusters:
            notes.append(
                f"Each level of {listed(nested)} lies within one cluster, so no level has an error. Nor do "
                "the reference level's own terms, such as the intercept."
            )
        if self.repaired_covariance:
            notes.append("The two-way covariance had negative eigenvalues, which were raised to 0.")
        n_slopes = self.rows_used - (self.degrees_of_freedom or 0) - (self.r2_about == "mean")
        if self.f is not None and self.f_degrees_of_freedom[0] < n_slopes:
            notes.append("F tests only the terms that have a standard error.")
        return notes

    def warnings(self, advice: Advice = in_python) -> list[str]:
        """Return a sentence or two on each thing that may mislead. `advice` words the remedies."""
        found = []
        if self.give_away:
            found.append(self._give_away_warning(advice))
        groups = zip_longest(self.collinear, self.collinear_levels, fillvalue=list[str]())
        for group, levels in islice(groups, _SHOWN_GROUPS):
            found.append(self._collinear_warning(group, levels, advice))
        if constant := self.constant_columns:
            verb = "never varies" if len(constant) == 1 else "never vary"
            found.append(
                f"{listed(constant)} {verb}, so there is no effect to measure: {advice('drop', constant)}"
            )
        if self.inflated:
            found.append(self._inflation_warning(advice))
        if self.clusters and (caveat := few_clusters_caveat(min(self.clusters.values()))):
            found.append(caveat)
        if self.not_ordered_by:
            found.append(
                f"The rows are not in order of {listed([self.not_ordered_by])}, and several share a date, so "
                "the lags were counted in the table's own order. Sort it by time or, for a panel, cluster by "
                "its units."
            )
        if self._is_overdispersed:
            found.append(
                f"The counts are overdispersed: they vary {number(self.dispersion, 3)} times as much as "
                "Poisson counts would, so the intervals are too narrow and the p-values too small. To allow "
                f"for that, {advice('robust', [])}"
            )
        return found + [each.text(advice) for each in self.diagnostics]

    @property
    def _is_overdispersed(self) -> bool:
        """Whether the errors take the target for Poisson counts, and it varies clearly more than those do."""
        if self.classes or (self.statistic, self.covariance) != ("z", "classical") or not self.dispersion:
            return False
        by_chance = 1 + _BEYOND_CHANCE * math.sqrt(2 / (self.degrees_of_freedom or 1))
        return self.dispersion > max(_OVERDISPERSED, by_chance)

    def _give_away_warning(self, advice: Advice) -> str:
        columns = self.give_away
        if len(columns) >= self.n_columns:
            return f"{listed(columns)} give the target away: it can be worked out from them."
        verb, source = ("gives", "that column") if len(columns) == 1 else ("give", "them")
        return (
            f"{listed(columns)} {verb} the target away: it can be worked out from {source} alone. "
            f"If that will not be known when you predict, {advice('drop', columns)}"
        )

    def _inflation_warning(self, advice: Advice) -> str:
        names, largest = list(self.inflated), max(self.inflated.values())
        finding = (
            f"{listed(names)} can nearly be worked out from the other columns (VIF "
            f"{'up to ' if len(names) > 1 else ''}{number(largest, 3)}), which widens a standard "
            f"error {number(math.sqrt(largest), 2)} times. That harms coefficients, not predictions."
        )
        if len(names) == 1:
            return finding
        return f"{finding} To do without the one that adds least, {advice('drop', names[:1])}"

    def _collinear_warning(self, group: list[str], levels: list[str], advice: Advice) -> str:
        spare = [name for name in group if name in self.spare_columns]
        subject = listed(group) if len(group) > 1 else f"Some terms of {listed(group)}"
        where = f" in {listed(levels)}" if levels and not spare else ""
        sentences = [
            f"{subject} are collinear{where}: one can be worked out from the rest, so their separate "
            "coefficients mean nothing."
        ]
        if spare and levels:
            sentences.append(f"Some of that lies in {listed(levels)} alone.")
        if spare:
            sentences.append(
                f"For the same fit without {'the rest' if levels else 'that'}, {advice('drop', spare)}"
            )
        return " ".join(sentences)

    def text(self, limit: int | None = SHOWN_TERMS) -> str:
        """The leading columns, the table and the scores, without the warnings."""
        return self._text(limit, self.lead())

    def _text(self, limit: int | None, under_heading: list[str]) -> str:
        table = "\n".join([text_table(self.table(limit)), *map(harmless, self.footnotes(limit))])
        heading = "\n".join(map(harmless, [self.heading(), *under_heading]))
        columns = self.column_table()
        scores = "\n".join(map(harmless, self.scores() + self.tests()))
        return "\n\n".join([heading, table, *([text_table(columns)] if columns else []), scores])

    def __repr__(self) -> str:
        return "\n\n".join([self._text(SHOWN_TERMS, []), *map(harmless, self.lead() + self.warnings())])

    def _repr_html_(self) -> str:
        def paragraphs(sentences: list[str]) -> str:
            return "".join(f"<p>{html_text(each)}</p>" for each in sentences)

        parts = [
            f"<p><b>{html_text(self.heading())}</b></p>",
            paragraphs(self.lead()),
            html_table(self.table()),
            paragraphs(self.footnotes()),
        ]
        if columns := self.column_table():
            parts.append(html_table(columns))
        parts.append(paragraphs([*self.scores(), *self.tests(), *self.warnings()]))
        return f"<div>{''.join(parts)}</div>"


class Summaries(dict[str, Summary]):
    """The summary of each target, by name."""

    def to_dict(self) -> dict[str, Any]:
        return {name: summary.to_dict() for name, summary in self.items()}

    def __repr__(self) -> str:
        return "\n\n".join(map(repr, self.values()))

    def _repr_html_(self) -> str:
        return "".join(summary._repr_html_() for summary in self.values())
