"""`gradfit fit`"""

import sys
from typing import TYPE_CHECKING, Any

import click

from gradfit.cli import console, options
from gradfit.cli.options import option

if TYPE_CHECKING:
    from gradfit.analysis.findings import Findings
    from gradfit.model.model import Model

# The bytes of numbers from which a fit takes a second or so, and shows its progress.
_LONG_DIRECT_FIT = 1 << 30
_LONG_STEPPED_FIT = 1 << 23  # it reads them some hundred times
_METHOD_NAMES = {"batch": "Batch", "minibatch": "Mini-batch", "sgd": "Stochastic"}


@click.command(cls=options.Command)
@options.files
@options.columns
@option("Output", "-o --output", "MODEL.json", "Save the model, for predict, evaluate and show.")
@options.report
@options.as_json
@option("Output", "--robust", None, "Give standard errors that allow for uneven noise (HC1).")
@option(
    "Output",
    "--cluster",
    "COL",
    "Allow for noise that is alike within this column's groups. It need not be an input. "
    "Give it twice for two-way clusters.",
    multiple=True,
)
@option(
    "Output",
    "--hac",
    "LAGS",
    "Allow for noise that is alike in rows up to this many apart (Newey-West), or auto.",
)
@option("Output", "--level", "P", "Of the confidence intervals. [0.95]", type=float, default=0.95)
@options.settings()
@options.reading
def fit(
    output: str | None,
    report: str | None,
    as_json: bool,
    robust: bool,
    cluster: tuple[str, ...],
    hac: str | None,
    level: float,
    **given: Any,
) -> None:
    """Fit a model to a table, and say how far to trust it.

    FILE is CSV or other delimited text, a workbook, Parquet or LIBSVM, of any size; - is standard input.
    Several files with the same columns are one table. Nothing needs scaling or tuning.

    \b
      gradfit fit houses.csv --target price -o model.json
      gradfit fit houses.csv --target price --use area --degree 2
    """
    from dataclasses import replace

    from gradfit.analysis.findings import investigate
    from gradfit.analysis.inference.assumption import checked_noise
    from gradfit.cli.account import report_lines
    from gradfit.cli.advice import advice_for, notes_on_clusters
    from gradfit.cli.outputs import check_output, write_report
    from gradfit.cli.reading import further_columns, read_dataset
    from gradfit.cli.settings import checked_settings, with_default_loss
    from gradfit.model.intervals import checked_level

    checked_settings(given)
    level = checked_level(level)
    lags = _lags(hac)
    checked_noise(robust, cluster[:1] or None, lags)  # before the wait for the file
    check_output(output, "JSON", given["files"])
    check_output(report, "HTML", [*given["files"], output])
    dataset = read_dataset(given)
    settings = checked_settings(with_default_loss(given, dataset.classes))
    clusters = further_columns(dataset, cluster)
    noise = checked_noise(robust, clusters or None, lags)
    direct = settings.method_for(dataset.n_rows) == "direct"
    is_long = dataset.n_rows * dataset.row_bytes > (_LONG_DIRECT_FIT if direct else _LONG_STEPPED_FIT)
    running = replace(settings, verbose=True) if is_long and sys.stderr.isatty() else settings
    findings = investigate(dataset, running, noise, level)
    if output:
        from gradfit.model.file.saving import save

        save(replace(findings.recorded(), settings=settings), output)

    if as_json:
        console.result_as_json(findings.to_dict())
    else:
        console.remark([""])
        console.result(_as_text(findings, with_descent=not direct))

    advice = advice_for(dataset, given["drop"])
    warnings = findings.warnings(advice)
    notes = notes_on_clusters(dataset.schema, clusters) + findings.notes(advice)
    if not as_json and (warnings or notes or output):
        console.remark([""])
    console.warn(warnings)
    console.note(notes)
    if output:
        console.remark([f"Saved the model as {output}."])
    if report:
        from gradfit.report.fit import fit_report

        write_report(report, fit_report(findings, report_lines(dataset), advice))


def _as_text(findings: "Findings", with_descent: bool) -> str:
    """The summary, the held-out score, how alpha was chosen and, if asked, how the descent ended."""
    from gradfit.analysis.display import harmless
    from gradfit.analysis.penalty import choice_lines

    lines = [findings.summary.text(), findings.held_out_text(), *map(harmless, choice_lines(findings.model))]
    if with_descent:
        lines.append(descent_text(findings.model))
    return "\n".join(filter(None, lines))


def _lags(hac: str | None) -> object:
    """What `summarize` takes for the text of --hac. A text that means nothing is left for it to refuse."""
    if hac == "auto":
        return True
    return int(hac) if hac and hac.isdecimal() else hac


def descent_text(model: "Model") -> str:
    """Say in a sentence how the descent ended."""
    from gradfit.analysis.display import counted

    method = _METHOD_NAMES[model.method]
    ending = "converged in" if model.converged else "stopped after"
    return f"{method} descent {ending} {counted(model.n_iter, 'epoch')}."
