"""`gradfit show`"""

import click

from gradfit.cli import console, options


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

    from gradfit.analysis.display import clipped, harmless, number, text_table
    from gradfit.analysis.statistics import plain_terms
    from gradfit.analysis.summary import Summary
    from gradfit.cli.fit import descent_text
    from gradfit.cli.inputs import column_kinds
    from gradfit.model.loading import damage_in, load
    from gradfit.problem.plain import settings_to_data

    model = load(model_file)
    with damage_in(model_file):
        summary = None if model.summary is None else msgspec.convert(model.summary, Summary)
    settings, schema = settings_to_data(model.settings), model.layout.schema
    terms = {name: plain_terms(model, j) for j, name in enumerate(model.layout.targets)}
    if summary and not summary.terms:
        summary = replace(summary, terms=plain_terms(model, 0))
    if as_json:
        about = {
            "converged": model.converged,
            "method": model.method,
            "epochs": model.n_iter,
            "settings": settings,
        }
        each = {
            target: (
                summary.to_dict() if summary else {"target": target, "terms": msgspec.to_builtins(found)}
            )
            | about
            for target, found in terms.items()
        }
        console.result_as_json(each if len(each) > 1 else each.popitem()[1])
        return
    if summary:
        console.result(summary.text(limit=None))
    for target, found in () if summary else terms.items():
        rows = [[clipped(name), number(term.coef, 6)] for name, term in found.items()]
        console.result(f"{harmless(target)}\n\n{text_table([['term', 'coefficient'], *rows])}")
    chosen = ", ".join(
        f"{name}={value}" for name, value in settings.items() if (name, value) != ("random_state", 0)
    )
    lines = [
        "",
        "Inputs",
        *column_kinds(schema, len(schema.columns)),
        f"Settings: {chosen or 'the defaults'}",
    ]
    console.result("\n".join(map(harmless, [*lines, descent_text(model)])))
    console.warn([model.warning] * bool(model.warning))
    console.warn(summary.warnings(lambda columns: console.adding("drop", columns)) if summary else [])
