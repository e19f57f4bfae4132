"""From a model and samples of its rows to the faults that they show, in words and with their remedies."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gradfit.analysis.advice import Diagnostic, Remedy, few_clusters_caveat
from gradfit.analysis.columns.importance import inputs_by_term
from gradfit.analysis.diagnostics.dependence import Groups, Series, hac_lags
from gradfit.analysis.diagnostics.examination import Examination, Misfits
from gradfit.analysis.diagnostics.formulas import can_be_written, changed_formula
from gradfit.analysis.diagnostics.lone_rows import decisive_row
from gradfit.analysis.diagnostics.noise import Unevenness
from gradfit.analysis.diagnostics.outcome import better_loss
from gradfit.analysis.diagnostics.shape import Bend, Season
from gradfit.analysis.diagnostics.trial import FEWEST_SPARE_ROWS, Trial
from gradfit.analysis.display import listed, number
from gradfit.analysis.results import InfluentialRow
from gradfit.analysis.survey.sample import Samples
from gradfit.kernels.threads import serial_blas
from gradfit.model.model import Model
from gradfit.problem.formula.expression import Call, Name

_NARROW = "so the intervals are too narrow and the p-values too small"
_CYCLES = {"month": "month of the year", "weekday": "day of the week", "hour": "hour of the day"}
_MORE_EVEN = 0.8  # of the unevenness, which is the most that a logarithm may leave
_UNMISTAKABLE = 0.4  # a correlation across the ends of groups that is taken as real, however few they are
_ONLY_ROUNDING = 1e-16  # of the largest error's square: what the terms leave of errors that they span


class StandardErrors(NamedTuple):
    """What a summary has by way of them."""

    covariance: str | None  # their kind, if there are any
    freedom: int
    influential_rows: Sequence[InfluentialRow]


@np.errstate(all="ignore")
def diagnose(model: Model, target: int, samples: Samples, errors: StandardErrors) -> list[Diagnostic]:
    """Return the faults, those of the model's shape first. What the standard errors allow for is no fault."""
    if other_loss := better_loss(model, target, samples):  # the other faults would be its symptoms
        return [other_loss]
    with serial_blas():
        main = Examination(model, target, samples.spread, samples.is_whole)
        if not _has_noise(main):
            return []
        further = [Examination(model, target, each, is_whole=False) for each in samples.further]
        further = list(filter(_has_noise, further))
        misfits = main.misfits(main.trial)

        dependence = noise = None
        if errors.covariance not in (None, "cluster", "HAC"):
            dependence = next(_dependences(main, misfits.after, further, samples.n_rows), None)
        if model.settings.squared_loss and errors.covariance in (None, "classical"):
            is_positive = samples.least_targets[target] > 0
            may_log = is_positive and main.may_take_log and samples.takes_formula and can_be_written(model)
            # The remedy for a dependence allows for uneven noise too.
            needs_robust = errors.covariance is not None and not dependence
            noise, misfits = _noise(model, main, misfits, may_log, needs_robust)
        seasons = misfits.seasons
        if samples.head and further and not seasons:
            seasons = further[0].misfits(further[0].trial).seasons
        bends, trends = _apart_from_trends(model, misfits.bends)
        shape = [_season(model, seasons), _bend(model, bends, samples.takes_formula), _trend(model, trends)]
        lone_row = decisive_row(errors.influential_rows, samples.n_rows, errors.freedom)
        return list(filter(None, [*shape, noise, dependence, lone_row]))


def _has_noise(examination: Examination) -> bool:
    if not examination.error_unit:
        return False
    trial = examination.trial
    return trial.freedom >= FEWEST_SPARE_ROWS and trial.squares > _ONLY_ROUNDING


def _total_share(misfits: Sequence[Season | Bend]) -> str:
    share = 1 - float(np.prod([1 - each.gain.share for each in misfits]))
    return f"{min(share, 0.99):.0%} of what is now unexplained"


def _season(model: Model, seasons: list[Season]) -> Diagnostic | None:
    if not seasons:
        return None
    cycles = " and the ".join(_CYCLES[each.cycle] for each in seasons)
    finding = (
        f"The errors follow a season: they recur with the {cycles} in {listed([seasons[0].date])}, which "
        f"accounts for {_total_share(seasons)}."
    )
    if not can_be_written(model):
        terms = " + ".join(str(Call(each.cycle, Name(each.date))) for each in seasons)
        return Diagnostic("season", [seasons[0].date], f"{finding} A formula with {terms} would fit it.", [])
    remedy = Remedy("To fit the season", changed_formula(model, seasons=seasons))
    return Diagnostic("season", [seasons[0].date], finding, [remedy])


def _apart_from_trends(model: Model, bends: list[Bend]) -> tuple[list[Bend], list[Bend]]:
    """Return the bends along terms that have no date in them, and those along the others."""
    if not bends:
        return [], []
    dates = {column.name for column in model.layout.schema.inputs.columns if column.kind == "date"}
    inputs = inputs_by_term(model.layout)
    trends = [each for each in bends if dates.intersection(inputs[each.term])]
    return [each for each in bends if each not in trends], trends


def _trend(model: Model, trends: list[Bend]) -> Diagnostic | None:
    """Every forecast lies beyond the last date. A polynomial runs wild there, and a spline goes straight."""
    if not trends:
        return None
    terms = [each.term for each in trends]
    finding = (
        f"The trend in {listed(terms)} is not straight: a curve accounts for {_total_share(trends)}. For "
        "forecasts keep the straight line, unless a curve has the lower held-out error."
    )
    splines = [each._replace(curve="spline") for each in trends]
    return Diagnostic(
        "bend", terms, finding, [Remedy("To describe the past", changed_formula(model, bends=splines))]
    )


def _bend(model: Model, bends: list[Bend], takes_formula: bool) -> Diagnostic | None:
    if not bends:
        return None
    terms = [each.term for each in bends]
    finding = f"The errors bend along {listed(terms)}: a curve accounts for {_total_share(bends)}."
    options = changed_formula(model, bends=bends) if takes_formula else {"degree": ["2"]}
    return Diagnostic("bend", terms, finding, [Remedy("To fit the bend", options)])


def _noise(
    model: Model, examination: Examination, misfits: Misfits, may_log: bool, needs_robust: bool
) -> tuple[Diagnostic | None, Misfits]:
    """Look for uneven noise. Return it, and the misfits but for any bend that its remedy straightens."""
    uneven = examination.unevenness(misfits.after, examination.y / examination.error_unit)
    if not uneven:
        return None, misfits
    remedies = []
    if may_log:
        logs = np.log(examination.y)
        of_logs = examination.misfits(examination.trial.refitted(logs))
        left = examination.unevenness(of_logs.after, logs)
        if not left or left.ratio < _MORE_EVEN * uneven.ratio:
            bends, _ = _apart_from_trends(model, of_logs.bends)
            options = changed_formula(model, of_logs.seasons, bends, log_target=True)
            if left and needs_robust:
                options["robust"] = []
            remedies.append(Remedy("To even it out" + (" and fit its curves" if bends else ""), options))
            still_bent = {each.term for each in of_logs.bends}
            misfits = misfits._replace(bends=[each for each in misfits.bends if each.term in still_bent])
    if needs_robust:
        purpose = "To keep the model and allow for it" if remedies else "To allow for that"
        remedies.append(Remedy(purpose, {"robust": []}))
    if not remedies:
        return None, misfits
    columns = [] if uneven.along is None else [uneven.along]
    return Diagnostic("uneven noise", columns, _uneven_text(uneven, needs_robust), remedies), misfits


def _uneven_text(uneven: Unevenness, needs_robust: bool) -> str:
    along = "the prediction" if uneven.along is None else listed([uneven.along])
    size = f"up to {number(uneven.ratio, 2)} times" if uneven.ratio < 100 else "over 100 times"
    if uneven.direction:
        where = f"where {along} is {uneven.direction} as elsewhere"
    else:
        where = f"at some values of {along} as at others"
    harm = ", so the intervals and p-values are off" if needs_robust else ""
    return f"The noise is uneven: the errors are {size} as large {where}{harm}."


def _dependences(
    main: Examination, trial: Trial, further: Sequence[Examination], n_rows: int
) -> Iterator[Diagnostic]:
    """Yield the ways in which the errors are alike, that with the fitting remedy first."""
    series, clusters = main.series, main.clusters(trial)
    correlation = None if main.is_sorted_by_target else series.autocorrelation(trial.residuals)
    if correlation is None:
        yield from map(_clustered, clusters)
        for each in further:
            yield from map(_clustered, each.clusters(each.trial))
        return
    labels = [each.groups for each in main.groupings if not each.numbered]
    yield from (_clustered(each) for each in (*clusters, *labels) if _is_panel(each, series, trial))
    for each in further:
        found = each.clusters(each.trial)
        yield from (_clustered(groups) for groups in found if _is_panel(groups, each.series, each.trial))
    hac = {"hac": [str(hac_lags(correlation, n_rows))]}
    # Without a date nothing says that the order is one of time, and groups that come in runs explain as much.
    for groups in () if series.date else clusters:
        if groups.comes_in_runs(series):
            yield _clustered(groups, Remedy("If the rows are one series in order of time", hac))
    order = f"rows that follow one another in {listed([series.date])}" if series.date else "neighbouring rows"
    finding = f"The errors of {order} are alike (autocorrelation {correlation:.2f}), {_NARROW}."
    remedy = Remedy("To allow for that" if series.date else "If they are in order of time", hac)
    yield Diagnostic("autocorrelation", [series.date] if series.date else [], finding, [remedy])


def _is_panel(groups: Groups, series: Series, trial: Trial) -> bool:
    """Whether the rows come group by group, and neighbours are alike within groups and not between them."""
    if series.date or not groups.is_contiguous:
        return False
    crosses = groups.codes[series.earlier] != groups.codes[series.later]
    between = Series(series.earlier[crosses], series.later[crosses])
    by_chance = min(2 / math.sqrt(len(between.earlier) or 1), _UNMISTAKABLE)
    return between.correlation(trial.residuals) < max(series.correlation(trial.residuals) / 2, by_chance)


def _clustered(groups: Groups, *others: Remedy) -> Diagnostic:
    name, caveat = groups.name, few_clusters_caveat(len(groups.counts))
    finding = f"The errors of rows with the same {listed([name])} are alike, {_NARROW}. {caveat}".strip()
    remedy = Remedy("To allow for most of that" if caveat else "To allow for that", {"cluster": [name]})
    return Diagnostic("clusters", [name], finding, [remedy, *others])
