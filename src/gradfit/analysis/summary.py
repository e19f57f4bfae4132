"""How a fit's statistics read, as text and as HTML."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from gradfit.analysis.advice import Advice, in_python
from gradfit.analysis.cautions import cautions
from gradfit.analysis.display import (
    clipped,
    counted,
    harmless,
    html_heading,
    html_paragraphs,
    html_table,
    number,
    text_table,
)
from gradfit.analysis.footnotes import notes_on_errors, notes_on_terms
from gradfit.analysis.results import Results, Term, p_text

SHOWN_TERMS = 60  # about a screenful
_SHOWN_COLUMNS = 20  # whose tests are printed
_SHOWN_SHARES = 4
_SHOWN_INFLATIONS = 3


@dataclass(repr=False)
class Summary(Results):
    """How well a model fits some rows, and how far to trust each coefficient. See `gradfit.summarize`."""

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
        of_test, of_interval = ["std error", self.statistic, "p"], [f"{level} low", f"{level} high"]
        header = ["term", "coefficient", *of_test, *ratio, *of_interval]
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
        if self.covariance:
            return rows
        kept = [at for at, name in enumerate(header) if name not in of_test + of_interval]
        return [[row[at] for at in kept] for row in rows]

    def _table_terms(self, limit: int | None) -> Sequence[str] | Mapping[str, Term]:
        if not limit:
            return self.terms
        names = self.listed_terms if self.summed_up else self.terms
        return [name for name in names if self.terms[name].coef] if self.zero_terms else names

    def column_table(self) -> list[list[str]]:
        """The header and the test of each column that has several terms, as text. Without one it is empty."""
        is_chi2, rows = self.statistic == "z", []
        for name, test in self.columns.items():
            if test.f is not None and (test.df > 1 or name in self.summed_up):
                statistic = number(test.f * test.df if is_chi2 else test.f)
                rows.append(
                    [clipped(name), f"{test.df:,}", statistic, p_text(test.p_value), number(test.vif, 3)]
                )
        header = ["whole column", "df", "chi2" if is_chi2 else "F", "p", "VIF"]
        return [header, *rows[:_SHOWN_COLUMNS]] if rows else []

    def tests(self) -> list[str]:
        """Return a line each on the whole fit, on variance inflation, and on the most influential rows."""
        if self.deviance is None and self.aic is None:
            return []
        return [self._whole_fit(), *self._inflations(), *self._influence()]

    def _whole_fit(self) -> str:
        if self.deviance is None:
            facts = [
                f"Residual std error {number(self.residual_std_error)} on {self.degrees_of_freedom:,} df"
            ]
        else:
            facts = self._deviances()
        if self.f is not None and self.statistic == "z":
            (count,) = self.f_degrees_of_freedom
            facts.append(f"Wald chi2({count}) {number(self.f * count, 7)} (p {p_text(self.f_p_value)})")
        elif self.f is not None:
            numerator, denominator = self.f_degrees_of_freedom
            facts.append(f"F({numerator}, {denominator}) {number(self.f, 7)} (p {p_text(self.f_p_value)})")
        if self.aic is not None:
            facts.append(f"AIC {self.aic:,.1f}")
        return "   ".join(facts)

    def _inflations(self) -> list[str]:
        inflations = [(test.vif, name) for name, test in self.columns.items() if test.vif is not None]
        if not inflations or len(self.columns) == 1:
            return []
        largest = sorted(inflations, key=lambda each: -each[0])[:_SHOWN_INFLATIONS]
        words = [f"{clipped(name)} {number(vif, 3)}" for vif, name in largest]
        return [f"Largest variance inflation (VIF): {', '.join(words)}"]

    def _influence(self) -> list[str]:
        if not (rows := self.influential_rows):
            return []
        counting = "" if rows[0].place else ", counting from 0"
        words = [f"{row.place or f'row {row.row}'} ({row.distance_text()})" for row in rows]
        return [f"Most influential rows (Cook's distance{counting}): {', '.join(words)}"]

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
        return notes + notes_on_terms(self) + notes_on_errors(self)

    def warnings(self, advice: Advice = in_python) -> list[str]:
        """Return a sentence or two on each thing that may mislead. `advice` words the remedies."""
        return cautions(self, advice)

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
        parts = [
            html_heading(self.heading()),
            html_paragraphs(self.lead()),
            html_table(self.table()),
            html_paragraphs(self.footnotes()),
        ]
        if columns := self.column_table():
            parts.append(html_table(columns))
        parts.append(html_paragraphs([*self.scores(), *self.tests(), *self.warnings()]))
        return f"<div>{''.join(parts)}</div>"


class Summaries(dict[str, Summary]):
    """The summary of each target, by name."""

    def to_dict(self) -> dict[str, Any]:
        return {name: summary.to_dict() for name, summary in self.items()}

    def __repr__(self) -> str:
        return "\n\n".join(map(repr, self.values()))

    def _repr_html_(self) -> str:
        return "".join(summary._repr_html_() for summary in self.values())
