"""`gradfit show`"""

from typing import TYPE_CHECKING, Any

import click

from gradfit.cli import console, options

if TYPE_CHECKING:
    from gradfit.analysis.summary import Summary
    from gradfit.model.model import Model


@click.command(cls=options.Command)
@options.model_file
@options.as_json
def show(model_file: str, as_json: bool) -> None:
    """Print a saved model's coefficients, inputs and settings.

    \b
      gradfit show model.json
    """
    from dataclasses import replace

    import msgspec

    from gradfit.analysis.statistics import plain_terms
    from gradfit.analysis.summary import Summary
    from gradfit.model.file.loading import damage_in, load

    model = load(model_file)
    with damage_in(model_file):
        summary = None if model.summary is None else msgspec.convert(model.summary, Summary)
    if summary and (summary.summed_up or not summary.terms):
        summary = replace(summary, terms=plain_terms(model, 0, summary.terms))
    if as_json:
        console.result_as_json(_as_data(model, summary))
        return

    if summary:
        console.result(summary.text(limit=None))
    else:
        _print_coefficients(model)
    _print_inputs_and_settings(model)
    if model.warning:
        console.warn([model.warning])
    if summary:
        console.warn(summary.warnings(console.adding))


def _as_data(model: "Model", summary: "Summary | None") -> dict[str, Any]:
    """What --json prints: one record or, for several targets, a record under each one's name."""
    import msgspec

    from gradfit.analysis.penalty import choice_data
    from gradfit.analysis.statistics import plain_terms
    from gradfit.problem.plain import settings_to_data

    about = {
        "converged": model.converged,
        "method": model.method,
        "epochs": model.n_iter,
        "settings": settings_to_data(model.settings),
    }
    by_target = {}
    for j, target in enumerate(model.layout.targets):
        if summary:
            record = summary.to_dict()
        else:
            record = {"target": target, "terms": msgspec.to_builtins(plain_terms(model, j))}
        by_target[target] = record | about | choice_data(model)
    return by_target if len(by_target) > 1 else by_target[model.layout.targets[0]]


def _print_coefficients(model: "Model") -> None:
    from gradfit.analysis.display import clipped, harmless, number, text_table
    from gradfit.analysis.statistics import plain_terms

    for j, target in enumerate(model.layout.targets):
        rows = [[clipped(name), number(term.coef, digits=6)] for name, term in plain_terms(model, j).items()]
        console.result(f"{harmless(target)}\n\n{text_table([['term', 'coefficient'], *rows])}")


def _print_inputs_and_settings(model: "Model") -> None:
    from gradfit.analysis.display import harmless
    from gradfit.analysis.penalty import choice_lines
    from gradfit.cli.account import column_kinds
    from gradfit.cli.fit import descent_text
    from gradfit.problem.plain import settings_to_data

    chosen = [
        f"{name}={value}"
        for name, value in settings_to_data(model.settings).items()
        if (name, value) != ("random_state", 0)  # the command's own default
    ]
    schema = model.layout.schema
    lines = ["", "Inputs" if schema.inputs.columns else "No inputs"]
    lines += column_kinds(schema, limit=len(schema.inputs.columns))
    if model.layout.offset_column is not None:
        lines.append(f"  Offset: {model.layout.offset_column}")
    lines.append(f"Settings: {', '.join(chosen) or 'the defaults'}")
    lines += [*choice_lines(model), descent_text(model)]
    console.result("\n".join(map(harmless, lines)))
