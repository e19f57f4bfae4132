"""The runs of a comparison: several methods, rates, degrees or formulas on the same rows."""

import difflib
import itertools
import math
from collections.abc import Iterable, Mapping
from dataclasses import fields, is_dataclass, replace
from operator import or_
from typing import Any

import numpy as np

from gradfit.analysis.comparing.comparison import Comparison
from gradfit.analysis.comparing.formulas import Reader, shared_tables
from gradfit.analysis.comparing.runs import Run, plain_rate, standardised, timed_run
from gradfit.analysis.display import listed
from gradfit.analysis.optimum import OBJECTIVE_SETTINGS, Optimum, default_fit_settings, with_choices_of
from gradfit.analysis.validation.folds import Folds
from gradfit.errors import InputError
from gradfit.inputs.lookup import placed
from gradfit.inputs.ranges import within_range
from gradfit.inputs.relearning import rewritten
from gradfit.inputs.table import Layout, Table, has_penalty
from gradfit.model.fit import require_weight
from gradfit.problem.penalty import Penalty
from gradfit.problem.settings import Settings
from gradfit.rows.block import Block
from gradfit.rows.source import Rows
from gradfit.rows.sums import target_squares
from gradfit.tables.terms.schema import Schema

MAX_RUNS = 200  # more is likelier a slip, such as a product of long lists, than a wish
_NAMES = [each.name for each in fields(Settings)]
_PLURALS = {
    "methods": "method",
    "learning_rates": "learning_rate",
    "rates": "learning_rate",
    "schedules": "learning_rate",
    "batch_sizes": "batch_size",
    "optimizers": "optimizer",
    "degrees": "degree",
    "alphas": "alpha",
    "losses": "loss",
    "formulas": "formula",
}
_OF_THE_DATA = ("categorical", "missing", "cv")  # all the runs share their rows and folds
_UNNAMED_ARGUMENTS = ("a0", "rates")  # a schedule's first, which is written without its name
_METHODS = ["batch", "minibatch", "sgd"]
_DEFAULT_LABEL = "auto (default fit)"
_PATH_CELLS = 1 << 22  # 32 MiB
_PATH_BATCH = 512  # rows, from which a step takes far longer than recording it
_FEWEST_BATCHES = 8  # in an epoch, so that mini-batch differs from batch even on a few rows
_ERROR_ROUNDING = 1e-12  # of the target's size: errors that differ by less are the same

_RUN_TIME = 4e8  # rough nanoseconds that a run may take, unless max_iter is given
_PASSES_AN_EPOCH = 2  # one for the steps, and one for the loss
_SHUFFLE_TIME = 20  # nanoseconds for a row
_FEWEST_EPOCHS, _FEWEST_NOISY_EPOCHS = 50, 10  # that show a trend
_MOST_EPOCHS = 1000
_MOST_WOBBLING_EPOCHS = 200  # noisy steps at a constant rate have long settled by then


class Plan:
    """What to run, checked before any row is read."""

    def __init__(self, given: Mapping[str, Any]) -> None:
        self.fixed, self.lists = _fixed_and_varied(given)
        self.fixed.setdefault("random_state", 0)
        self.shared = Settings.checked(**self.fixed)
        if (self.shared.formula is not None or "formula" in self.lists) and "fit_intercept" in self.lists:
            raise InputError(
                "A formula's terms depend on fit_intercept, so compare cannot vary it. Fit each."
            )
        self.with_default = not self.lists and "learning_rate" not in self.fixed
        if not self.lists:
            self.lists["method"] = [self.fixed.pop("method")] if "method" in self.fixed else _METHODS
        if (count := math.prod(map(len, self.lists.values()))) > MAX_RUNS:
            raise InputError(f"That makes {count:,} runs, and the limit is {MAX_RUNS}. Shorten the lists.")
        self.variants: list[tuple[str, Settings]] = []
        for values in itertools.product(*self.lists.values()):
            own = self.fixed | dict(zip(self.lists, values, strict=True))
            if "method" in self.lists and own["method"] in ("batch", "sgd"):
                own.pop("batch_size", None)
            self.variants.append((", ".join(map(setting_label, values)), Settings.checked(**own)))
        if penalised := [each for _, each in self.variants if has_penalty(each)]:
            self.shared = replace(self.shared, alpha=penalised[0].alpha)  # so that every level has a term
        kinds = {each.loss == "logistic" for _, each in self.variants}
        if len(kinds) > 1:
            raise InputError(
                "The logistic loss is for classes, and the others for amounts: compare either kind."
            )
        if all(each.deviance for _, each in self.variants):  # so that an offset stays apart from the target
            self.shared = replace(self.shared, loss=self.variants[0][1].loss)
        self.varied = ", ".join(self.lists).replace("_", " ")

    @np.errstate(all="ignore")
    def run(self, read: Reader) -> Comparison:
        """Run every variant on the table that `read` gives for some settings."""
        if "formula" in self.lists:
            return self._models(self._of_formulas(read))
        table = self._ready(read(self.shared))
        if not self.lists.keys() & OBJECTIVE_SETTINGS:
            return self._descents(table)
        columns = table.layout.typed or table.layout.raw.terms.n_inputs
        return self._models([(table, _layout_like(table.layout, columns, each)) for _, each in self.variants])

    def _ready(self, table: Table) -> Table:
        table = placed(table, self.shared)
        require_weight(table.rows)
        return table

    def _of_formulas(self, read: Reader) -> list[tuple[Table, Layout]]:
        by_formula = {
            each.formula: replace(self.shared, formula=each.formula, fit_intercept=each.fit_intercept)
            for _, each in self.variants
        }
        shared = dict(zip(by_formula, shared_tables(list(by_formula.values()), read), strict=True))
        found = []
        for _, settings in self.variants:
            own = shared[settings.formula]
            layout = _layout_like(own.table.layout, own.schema(settings), settings)
            found.append((self._ready(own.table), layout))
        return found

    def _descents(self, table: Table) -> Comparison:
        """Compare ways down one objective, by their time and their excess loss."""
        optimum, n = Optimum(table, self.shared), table.rows.size.rows
        given, penalty = self.fixed.keys() | self.lists.keys(), optimum.model.penalty(table.rows.basis)
        scaled = None if "learning_rate" in given else standardised(table, penalty)
        variants = list(self.variants)
        if self.with_default:
            variants.append((_DEFAULT_LABEL, default_fit_settings(self.shared)))
        runs, rates = [], []
        for label, settings in variants:
            own = table
            settings = with_choices_of(optimum.model, settings)  # so that every run has the same objective
            if scaled and not ("method" in self.lists and settings.method_for(n) == "direct"):
                own, settings = scaled, _with_plain_rate(scaled.rows, settings, penalty)
                rates.append(f"{settings.learning_rate:g} ({label})")
            if settings.textbook and "max_iter" not in given:
                settings = replace(settings, max_iter=_affordable_epochs(own.rows, settings, own is scaled))
            if settings.textbook and _path_is_free(own.rows, settings):
                settings = replace(settings, keep_path=True)
            run = timed_run(label, own, settings)
            excess = float(optimum.excess(optimum.loss_of(run.model))) if run.model else math.inf
            # Advice on a rate that the user never chose would only confuse.
            runs.append(replace(run, excess=excess, note="" if own is scaled and run.model else run.note))
        notes = ["Excess loss is (J - J*) / J*: how far the loss J ended above the lowest possible, J*."]
        if rates:
            notes.append(f"Steps are on standardised columns, at constant rates: {', '.join(rates)}.")
        if any(run.status == "wobbling" and not run.note for run in runs):
            notes.append(
                "At a constant rate, noise from small batches keeps a run wobbling near the optimum."
            )
        done = [run for run in runs if run.status == "converged"]
        best = min(done, key=lambda run: run.time) if done else min(runs, key=lambda run: run.excess)
        return Comparison(self.varied, _marked(runs, best), notes, table, optimum)

    def _models(self, sources: list[tuple[Table, Layout]]) -> Comparison:
        """Compare different objectives by held-out error. Each has a table, and its own layout of that."""
        rows, every = sources[0][0].rows, [each for _, each in self.variants]
        is_mixed = len({layout.link for _, layout in sources}) > 1
        if is_mixed and any(table.rows.total(_has_offset, or_) for table, _ in sources):
            raise InputError(
                "An offset is a logarithm to a loss with a link, and an amount to the others, so they "
                "cannot be compared with one."
            )
        for (table, _), settings in zip(sources, every, strict=True):
            within_range(table, settings)
        # The tables differ only in their left sides and offsets, so their folds have the same rows.
        folds_of = {table: Folds(table, every) for table in dict(sources)}
        runs = []
        losses = {}
        for (label, settings), (table, layout) in zip(self.variants, sources, strict=True):
            folds, own = folds_of[table], Table(rewritten(table.rows, table.layout, layout), layout)
            run = replace(timed_run(label, own, settings), source=table)
            if run.model:
                criterion = folds.criterion_for(settings)
                on_folds, coverage = folds.judge(run.model)
                run = replace(
                    run,
                    train_error=criterion.error(criterion.mean_loss(run.model, own.rows)),
                    held_out_error=folds.error_of(on_folds, criterion),
                    coverage=coverage,
                )
                losses[run] = on_folds
            runs.append(run)
        notes, best = [folds.describe()], None
        if any(layout.transform for _, layout in sources):
            notes.append(f"Errors are in the units of {listed(layout.own_targets)}.")
        if folds.criterion and folds.criterion.is_pinball:
            notes.append(
                "Coverage is the share of held-out rows at or below the prediction. "
                f"The aim is {folds.criterion.quantile:.1%}."
            )
        if folds.criterion and (judged := [run for run in runs if math.isfinite(run.held_out_error)]):
            best = lowest = min(judged, key=lambda run: run.held_out_error)
            if list(self.lists) == ["degree"]:
                best = _simplest_as_good(lowest, {run: losses[run] for run in judged}, folds, rows)
            if best is not lowest:
                notes.append(
                    f"Degree {lowest.label} is ahead by too little to count, so the simpler model wins."
                )
        table, layout = sources[runs.index(best) if best else 0]
        if "formula" in self.lists:
            table = Table(rewritten(table.rows, table.layout, layout), layout)
        return Comparison(self.varied, _marked(runs, best), notes, table, error=folds.error)


def _simplest_as_good(lowest: Run, losses: Mapping[Run, np.ndarray], folds: Folds, rows: Rows) -> Run:
    """Return the run of the least degree whose losses on the folds are about as good as the lowest."""
    rounding = _ERROR_ROUNDING * math.sqrt(rows.total(target_squares) / rows.size.weight)
    equals = [run for run, own in losses.items() if folds.as_good(own, losses[lowest], rounding)]
    return min(equals, key=lambda run: run.settings.degree)


def _layout_like(old: Layout, columns: Schema | int, settings: Settings) -> Layout:
    precision = old.precision if columns is old.typed or isinstance(columns, int) else None
    return replace(
        Layout.of(columns, settings, old.targets, old.flat, old.named, precision), classes=old.classes
    )


def _has_offset(block: Block) -> bool:
    return block.offset is not None


def _with_plain_rate(rows: Rows, settings: Settings, penalty: Penalty) -> Settings:
    """Give a run the constant rate, and the batch size, that a careful user would."""
    if settings.method == "minibatch" and settings.batch_size == "auto":
        n = rows.size.rows
        largest = max(n // _FEWEST_BATCHES, 2)
        settings = replace(settings, batch_size=min(settings.batch_rows("minibatch", n), largest))
    return replace(settings, learning_rate=plain_rate(rows, settings, penalty))


def _affordable_epochs(rows: Rows, settings: Settings, plain: bool) -> int:
    """Return a round number of epochs that neither takes long nor only prolongs a `plain` run's wobble."""
    n = rows.size.rows
    is_noisy = settings.batch_rows(settings.method_for(n), n, rows.on_gpu) < n
    epoch_time = _PASSES_AN_EPOCH * rows.size.pass_time + (_SHUFFLE_TIME * n if is_noisy else 0)
    fewest = _FEWEST_NOISY_EPOCHS if is_noisy else _FEWEST_EPOCHS
    most = _MOST_WOBBLING_EPOCHS if is_noisy and plain else _MOST_EPOCHS
    epochs = min(max(_RUN_TIME / epoch_time, fewest), most)
    return int(float(f"{epochs:.1g}"))


def _path_is_free(rows: Rows, settings: Settings) -> bool:
    """Whether recording it takes little room and next to no time. A picture then need not run it again."""
    n = rows.size.rows
    batch = settings.batch_rows(settings.method_for(n), n, rows.on_gpu)
    cells = settings.max_iter * math.ceil(n / batch) * rows.basis.size * rows.n_targets
    return batch >= _PATH_BATCH and cells <= _PATH_CELLS


def _marked(runs: list[Run], best: Run | None) -> list[Run]:
    return [replace(run, best=run is best and run.model is not None) for run in runs]


def _fixed_and_varied(given: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, list[Any]]]:
    """The settings that all runs share, and the values of those that vary."""
    fixed: dict[str, Any] = {}
    lists: dict[str, list[Any]] = {}
    for key, value in given.items():
        if (name := _PLURALS.get(key, key)) not in _NAMES:
            close = difflib.get_close_matches(key, [*_NAMES, *_PLURALS], 1)
            hint = f"Did you mean {close[0]!r}?" if close else "It takes GDRegressor's parameters."
            raise InputError(f"compare has no setting {key!r}. {hint}")
        several = (
            isinstance(value, Iterable) and not isinstance(value, str | Mapping) and name not in _OF_THE_DATA
        )
        if several or (key in _PLURALS and value is not None):
            lists.setdefault(name, []).extend(itertools.islice(value, MAX_RUNS + 1) if several else [value])
            if not lists[name]:
                raise InputError(f"{key} is empty: there is nothing to compare.")
        elif key not in _PLURALS:
            fixed[name] = value
    if both := sorted(fixed.keys() & lists.keys()):
        raise InputError(f"{both[0]} is given both as one value and as a list. Leave out one of them.")
    return fixed, lists


def setting_label(value: object) -> str:
    """Write a setting's value briefly. A schedule or an optimizer shows only what is not its default."""
    if is_dataclass(value):
        shown = []
        for each in fields(value):
            argument = getattr(value, each.name)
            if argument != each.default:
                label = setting_label(argument)
                shown.append(label if each.name in _UNNAMED_ARGUMENTS else f"{each.name}={label}")
        return f"{type(value).__name__}({', '.join(shown)})"
    return f"{value:g}" if isinstance(value, float) else str(getattr(value, "__name__", value))
