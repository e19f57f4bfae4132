"""What a summary and its report say of columns that are collinear, or nearly so."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from statsmodels.stats.outliers_influence import variance_inflation_factor

from gradfit import GDRegressor, summarize
from gradfit.cli.process import run


def workers(n_workers):
    rng = np.random.default_rng(0)
    worker = np.repeat(np.arange(n_workers), 4)
    table = pd.DataFrame({"worker": worker, "school": rng.integers(8, 18, n_workers)[worker]})
    table["tenure"] = rng.normal(size=len(table))
    table["pay"] = (
        table.school + table.tenure + rng.normal(size=n_workers)[worker] + rng.normal(size=len(table))
    )
    return table


def summary_of(table, formula, **settings):
    return summarize(GDRegressor(formula=formula, **settings).fit(table), table)


@pytest.mark.parametrize("n_workers", [40, 4200], ids=["listed", "absorbed"])
def test_a_number_that_a_category_settles_is_not_identified_and_gets_no_share(n_workers):
    table = workers(n_workers)
    summary = summary_of(table, "pay ~ school + tenure + C(worker)")
    cells = {row[0]: row[1] for row in summary.table()}
    assert cells["school"] == "not identified"
    assert float(cells["tenure"]) == pytest.approx(summary.terms["tenure"].coef, rel=1e-5)
    assert summary.leading == summary_of(table, "pay ~ tenure + C(worker)").leading


def test_a_penalty_settles_every_coefficient():
    assert (
        summary_of(workers(40), "pay ~ school + C(worker)", alpha=0.1, standardize=True).not_identified == []
    )


def test_the_report_gives_no_effect_that_is_not_identified(tmp_path):
    workers(40).to_csv(tmp_path / "pay.csv", index=False)
    formula = "pay ~ school + tenure + C(worker)"
    assert (
        run(["fit", str(tmp_path / "pay.csv"), "--formula", formula, "--report", str(tmp_path / "r.html")])
        == 0
    )
    opening, _, pictures = (tmp_path / "r.html").read_text("utf-8").partition("<h2>Pictures")
    assert "cannot be told apart from that of &#x27;school&#x27;" in opening
    assert "school" not in pictures
    assert "worker" not in pictures


def test_a_huge_variance_inflation_draws_a_warning_unless_it_is_by_design():
    rng = np.random.default_rng(0)
    a, b, c, noise = rng.normal(size=(4, 300))
    table = pd.DataFrame({"a": a, "b": a + b / 20, "c": c + 50, "y": a + noise})
    summary = summary_of(table, "y ~ a + b + c")
    expected = variance_inflation_factor(sm.add_constant(table[["a", "b", "c"]]), 1)
    assert summary.inflated["a"] == pytest.approx(expected)
    weakest = min("ab", key=lambda name: abs(summary.terms[name].t))
    assert summary.warnings()[0].endswith(f"leave out '{weakest}'")
    with_product = summary_of(table, "y ~ a * c")
    assert with_product.columns["a"].vif > 1000
    assert with_product.warnings() == []


def test_a_number_that_a_category_nearly_settles_gets_no_share_for_what_the_levels_cancel():
    table = workers(40)
    table["school"] += np.random.default_rng(1).normal(0, 0.05, len(table))
    summary = summary_of(table, "pay ~ school + tenure + C(worker)")
    assert [each.column for each in summary.leading] == ["worker", "tenure"]
