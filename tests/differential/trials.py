"""Fit one case, judge what the fit says of itself, and count the verdicts."""

import contextlib
import math
import re
import time
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from unittest import mock

import numpy as np

from gradfit import ConvergenceWarning, GDClassifier, GDRegressor
from tests.differential import linked
from tests.differential.cases import Case, Limits, draw
from tests.differential.objective import Objective
from tests.differential.solvers import KINKED, candidates, polished

TOL = 1e-10  # of the default route, for every loss
STATED_EXCESS = re.compile(r"excess loss\D*(\d[\d.]*(?:e[-+]?\d+)?)")
TWO_DIGITS = 1.05  # by how much a figure may exceed what a warning prints of it


@dataclass(frozen=True)
class Verdict:
    """What came of one fit. `excess` is what it is proved to lie above the optimum, beyond rounding."""

    description: str
    rerun: str
    seconds: float = 0.0
    error: str = ""
    converged: bool = False
    warning: str = ""
    excess: float = math.nan
    beat_references: bool = False  # by more than tol, so that a small excess could have gone unseen
    separated: bool | None = None  # under a link: whether there is no optimum
    own_rounding: float = 0.0  # the excess that holding the fit's own raw parameters in doubles can cost

    @property
    def false_claim(self) -> bool:
        return self.converged and not self.excess <= TOL

    @property
    def says_separated(self) -> bool:
        return "no optimum" in self.warning

    @property
    def stated_excess(self) -> float | None:
        found = STATED_EXCESS.search(self.warning)
        return float(found[1].rstrip(".")) if found else None

    @property
    def understated(self) -> bool:
        return self.stated_excess is not None and self.excess > TWO_DIGITS * self.stated_excess

    @property
    def fault(self) -> str:
        """What is wrong, if anything is."""
        if self.error:
            return f"raised {self.error}"
        if self.converged and self.separated:
            return "false claim: converged, though there is no optimum"
        if self.says_separated and not self.separated:
            return f"there is an optimum: {self.warning}"
        if self.false_claim:
            return f"false claim: converged at an excess of {self.excess:.1e}"
        if self.understated:
            return f"understated an excess of {self.excess:.1e}: {self.warning}"
        if self.converged == bool(self.warning):
            return f"converged_ is {self.converged}, and the warning is {self.warning!r}"
        return ""

    def __str__(self) -> str:
        outcome = self.fault or f"excess {self.excess:.1e}. {self.warning}"
        return f"{outcome}\n    {self.description}; {self.seconds:.2f} s\n    {self.rerun}"


def run_trial(seed: int, trial: int, limits: Limits, constants: Mapping[str, object]) -> Verdict:
    """`constants` maps dotted names, such as `gradfit.module.LIMIT`, to the values that the fit is to see."""
    case = draw(seed, trial, limits)
    rerun = f"python -m tests.differential --seed {seed} --only {trial}"
    if limits.linked:
        case, rerun = linked.with_link(case, seed, trial), f"{rerun} --linked"
    if limits != Limits(linked=limits.linked):
        rerun += f" --terms {limits.terms} --rows {limits.rows} --work {limits.work:g}"
    rerun += "".join(f' --set "{name}={value!r}"' for name, value in constants.items())

    with contextlib.ExitStack() as stack:
        for name, value in constants.items():
            stack.enter_context(mock.patch(name, value))
        heard = stack.enter_context(warnings.catch_warnings(record=True))
        warnings.simplefilter("always")
        warnings.filterwarnings("error", category=RuntimeWarning, module="gradfit")
        started = time.perf_counter()
        try:
            model = _fit(case)
        except Exception as error:
            return Verdict(case.description, rerun, error=repr(error))
        seconds = time.perf_counter() - started
    warning = " ".join(str(each.message) for each in heard if issubclass(each.category, ConvergenceWarning))
    objective, theta = objective_and_answer(case, model)
    if isinstance(objective, linked.LinkedObjective):
        separated = linked.is_separated(objective)
        excess = math.nan if separated else linked.excess(objective, theta)
        return Verdict(
            case.description, rerun, seconds, "", model.converged_, warning, excess, False, separated
        )
    excess, beat_references, own_rounding = _excess(objective, theta)
    verdict = Verdict(
        case.description, rerun, seconds, "", model.converged_, warning, excess, beat_references
    )
    return replace(verdict, own_rounding=own_rounding)


def _fit(case: Case) -> GDRegressor | GDClassifier:
    settings, offset = dict(case.settings), {} if case.offset is None else {"offset": case.offset}
    if settings["loss"] != "logistic":
        return GDRegressor(**settings).fit(case.X, case.y, case.weights, **offset)
    del settings["loss"]
    return GDClassifier(**settings).fit(case.X, case.y, case.weights, **offset)


def objective_and_answer(case: Case, model: GDRegressor) -> tuple[Objective, np.ndarray]:
    indicators, coef = case.indicators, model.coef_
    if case.names is not None:
        # A category's first level may be a reference, with no term. Any other missing term counts as 0.
        fitted = dict(zip(model.term_names_, coef, strict=True))
        has_term = np.array([name in fitted or not name.endswith("[v00000]") for name in case.names])
        indicators = indicators[:, np.flatnonzero(has_term[case.numbers.shape[1] :])]
        coef = np.array([fitted.get(name, 0.0) for name in case.names])[has_term]
    settings = dict(case.settings)
    if settings["loss"] in linked.LOSSES:
        columns = case.numbers, indicators, case.y, case.weights, case.offset
        return linked.LinkedObjective(*columns, **settings), np.r_[model.intercept_, coef]
    if settings["loss"] not in ("squared_error", "quantile"):
        settings.setdefault("epsilon", model.epsilon_)
    return Objective(case.numbers, indicators, case.y, case.weights, **settings), np.r_[
        model.intercept_, coef
    ]


def _excess(objective: Objective, theta: np.ndarray) -> tuple[float, bool, float]:
    """The excess loss that the references prove of `theta`, whether it is better than all of them, and what
    its own rounding can cost."""
    if not objective.allows(theta):
        return math.inf, False, 0.0
    with np.errstate(all="ignore"):
        independent = list(candidates(objective))
        points = [*independent, *polished(objective, theta)]  # a step down from the fit's answer is proof too
    values = [objective(point) for point in points]
    # The allowance for rounding is the reference's own, so that wild coefficients cannot excuse themselves.
    attainable = min(
        value + objective.rounding_cost(point) for point, value in zip(points, values, strict=True)
    )
    ours = objective(theta)
    scale = objective.scale(min(values)) or np.finfo(float).tiny
    own_rounding = objective.rounding_cost(theta)
    beat_references = ours + own_rounding < min(values[: len(independent)]) - TOL * scale
    if objective.loss["loss"] in KINKED:  # where a row need not lie right on a kink to feel its rounding
        own_rounding = objective.shares @ objective.roundings(theta)
    return float(max(ours - attainable, 0) / scale), bool(beat_references), float(own_rounding / scale)


def counts(verdicts: Sequence[Verdict]) -> dict[str, float]:
    converged = [each for each in verdicts if each.converged]
    warned = [each for each in verdicts if each.warning]
    return {
        "fits": len(verdicts),
        "converged": len(converged),
        "warned": len(warned),
        "separated, and said so": sum(each.says_separated for each in warned),
        "raised": sum(bool(each.error) for each in verdicts),
        "worst excess among the converged": max((each.excess for each in converged), default=0.0),
        "false claims": sum(each.false_claim for each in verdicts),
        "of those, beyond the rounding of their own parameters": sum(
            each.false_claim and each.excess > TOL + each.own_rounding for each in verdicts
        ),
        "warnings that understate the excess": sum(each.understated for each in warned),
        "warnings that state no excess": sum(each.stated_excess is None for each in warned),
        "fits better than every reference": sum(each.beat_references for each in verdicts),
    }
