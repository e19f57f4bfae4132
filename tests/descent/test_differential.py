"""The default fit claims no more than is true, on random problems. tests/differential/ can run many more."""

import numpy as np
import pytest
from scipy import sparse

from gradfit import GDRegressor
from tests.differential.cases import Limits, draw
from tests.differential.objective import Objective
from tests.differential.solvers import candidates
from tests.differential.trials import Verdict, counts, objective_and_answer, run_trial

pytestmark = pytest.mark.skipif(
    np.finfo(np.longdouble).eps == np.finfo(float).eps, reason="the references need extended precision"
)

SMALL = Limits(terms=60, rows=600, work=1e6)
LINKED = Limits(terms=60, rows=600, work=1e6, linked=True)

# With these, sparse tables of any size take the bordered and the low-rank forms of the Hessian.
STRUCTURED = {
    "gradfit.linalg.structure._FEW_SPARSE_ROWS": 0,
    "gradfit.linalg.structure._BORDERED_PASSES": 0,
    "gradfit.linalg.structure._PAIR_TIME": 0,
    "gradfit.linalg.structure._SQUARE_TIME": 1e4,
    "gradfit.linalg.structure._FEW_TERMS": 4,
    "gradfit.descent.task.FEW_SPARSE_TERMS": 0,
}
# With these, small tables are sampled, and kinked losses are solved on a band of rows.
SAMPLED = {
    "gradfit.descent.kinks.band._FEWEST_BAND_CELLS": 0,
    "gradfit.descent.kinks.band._LARGEST_BAND_SHARE": 0.5,
    "gradfit.descent.newton.WORTH_SAMPLING": 0,
    "gradfit.descent.newton.CURVED_ROWS_A_TERM": 15,
    "gradfit.descent.geometry.WORTH_SAMPLING": 0,
    "gradfit.descent.geometry._LINKED_ROWS_A_TERM": 15,
    "gradfit.descent.linked._FEWEST_EVENTS_A_TERM": 2,
    "gradfit.descent.geometry._SMALL_CELLS": 0,
    "gradfit.rows.dense._PRODUCT_TIME": 1,
}

# Each run has its seed, its number of trials, its limits, and the constants to patch, by their dotted names.
# Shrinking a threshold puts small problems on the far side of it.
RUNS = {
    "small": (0, 200, SMALL, {}),
    "medium": (1, 20, Limits(terms=600, rows=3000, work=1e6), {}),
    "structured": (3, 60, SMALL, STRUCTURED),
    "sampled": (4, 60, SMALL, SAMPLED),
    "linked": (5, 80, LINKED, {}),
    "linked and structured": (6, 30, LINKED, STRUCTURED),
    "linked and sampled": (7, 30, LINKED, SAMPLED),
}

# By seed and trial: kinked fits through every row, whose J is so small that `tol` asks for less than one
# rounding of y. A reference in extended precision can see a better point there, and doubles cannot.
BELOW_ROUNDING = [(0, 68), (3, 19)]


def test_a_newton_model_that_has_lost_real_directions_proves_nothing():
    """Huber's curvatures and the weights together span so much that the model drops two directions."""
    assert not run_trial(103, 91, SMALL, {}).fault


def test_a_weak_direction_that_only_light_rows_resist_is_fitted():
    """A start and an end time, 59 rows for 53 parameters, and weights that span seven powers of ten."""
    verdict = run_trial(9104, 746, SMALL, {})
    assert verdict.converged
    assert not verdict.fault


def test_levels_are_solved_for_below_the_rounding_of_the_predictions():
    assert not run_trial(502, 242, SMALL, STRUCTURED).fault


def test_a_penalty_that_slopes_along_an_unlisted_null_direction_is_followed():
    assert not run_trial(601, 300, SMALL, STRUCTURED).fault


@pytest.mark.parametrize(
    ("seed", "trial", "constants"), [(601, 1020, {}), (601, 1020, STRUCTURED), (802, 436, {})]
)
def test_a_kinked_fit_allows_for_light_rows_that_have_far_to_move(seed, trial, constants):
    """Only the lightest rows tell two near copies apart, and the steps cannot resolve that direction."""
    assert not run_trial(seed, trial, SMALL, constants).fault


def test_exact_zeros_are_polished_beyond_the_allowance_for_rounding():
    assert not run_trial(301, 236, SMALL, {}).fault


@pytest.mark.parametrize(("seed", "trial", "constants"), [(301, 364, {}), (302, 541, STRUCTURED)])
def test_the_references_keep_their_digits_on_timestamps(seed, trial, constants):
    assert run_trial(seed, trial, SMALL, constants).excess < 1e-11


@pytest.mark.parametrize("trial", [156, 440])
def test_a_tiny_penalty_is_not_taken_for_rounding(trial):
    assert not run_trial(402, trial, SMALL, STRUCTURED).fault


def test_a_lasso_beside_many_levels_leaves_the_dearer_of_two_copies():
    verdict = run_trial(12, 99, LINKED, STRUCTURED)
    assert not verdict.fault
    assert not verdict.warning


@pytest.mark.parametrize("run", RUNS)
def test_no_fit_claims_more_than_is_true(run):
    seed, trials, limits, constants = RUNS[run]
    verdicts = [
        run_trial(seed, trial, limits, constants)
        for trial in range(trials)
        if (seed, trial) not in BELOW_ROUNDING
    ]
    faults = [str(verdict) for verdict in verdicts if verdict.fault]
    assert not faults, "\n".join(faults)

    # Neither a solver that always warns nor references that are always poor may pass.
    found = counts(verdicts)
    n_settled = found["converged"] + found["separated, and said so"]
    assert n_settled >= 0.95 * trials, "\n".join(str(each) for each in verdicts if each.warning)
    assert found["fits better than every reference"] <= 0.05 * trials


@pytest.mark.parametrize(("seed", "trial"), BELOW_ROUNDING)
def test_a_fit_through_every_row_is_optimal_to_the_rounding_of_y(seed, trial):
    case = draw(seed, trial, SMALL)
    model = GDRegressor(**case.settings).fit(case.X, case.y, case.weights)
    objective, theta = objective_and_answer(case, model)
    best = min(objective(point) for point in candidates(objective))
    assert objective(theta) - best <= 4 * np.finfo(float).eps * abs(case.y).max()


# A dead zone can swallow a small error, at no cost.
@pytest.mark.parametrize(
    "trial", [n for n in range(12) if "epsilon_" not in draw(2, n, SMALL).settings["loss"]]
)
def test_a_slightly_wrong_answer_is_caught(trial, monkeypatch):
    fit = GDRegressor.fit

    def fit_to_a_shifted_target(self, X, y, weights):
        return fit(self, X, y + 0.01 * y.std() * np.cos(np.arange(len(y))), weights)

    monkeypatch.setattr(GDRegressor, "fit", fit_to_a_shifted_target)
    assert run_trial(2, trial, SMALL, {}).excess > 1e-9


def test_the_references_reach_an_optimum_known_by_hand():
    """With orthonormal columns, the elastic net shrinks each least-squares coefficient on its own."""
    numbers = np.array([[1.0, 1], [1, -1], [-1, 1], [-1, -1]])
    y = 5 + numbers @ [3, 0.1]
    none = sparse.csr_array((4, 0))
    objective = Objective(numbers + 1e9, none, y, None, alpha=1, l1_ratio=0.5, loss="squared_error")
    best = min(candidates(objective), key=objective)
    np.testing.assert_allclose(best[1:].astype(float), [2.5 / 1.5, 0], atol=1e-9)


def test_a_warning_that_understates_the_excess_is_a_fault():
    warning = (
        "Not converged to tol=1e-10 after 9 epochs. The excess loss may be as large as 2.0e-07. Raise it."
    )
    assert not Verdict("", "", warning=warning, excess=2e-7).fault
    assert "understated" in Verdict("", "", warning=warning, excess=3e-7).fault
