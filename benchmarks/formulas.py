"""From a frame and a formula to the summary, against statsmodels and glum."""

import numpy as np
import pandas as pd
import statsmodels.formula.api as smf

import gradfit
from benchmarks.harness import Race
from benchmarks.peers import optional

SPLINE_TERMS = 5


def houses(n):
    rng = np.random.default_rng(0)
    area, age, rooms = rng.lognormal(4.5, 0.4, n), rng.uniform(0, 120, n), rng.integers(1, 9, n)
    district = rng.integers(0, 6, n)
    log_price = (
        8 + 0.9 * np.log(area) + np.cos(age / 30) / 5 + 0.01 * rooms * district + rng.normal(0, 0.2, n)
    )
    names = pd.Categorical.from_codes(district, ["centre", "east", "hills", "north", "river", "west"])
    columns = {"price": np.exp(log_price), "area": area, "age": age, "rooms": rooms, "district": names}
    return pd.DataFrame(columns)


def summary(n):
    """The peers' splines have the same knots, so all three fit one model. They are spared finding them."""
    frame = houses(n)
    low, *inner, high = np.quantile(frame.age, np.linspace(0, 1, SPLINE_TERMS + 1)).tolist()
    spline = f"cr(age, knots={inner}, lower_bound={low}, upper_bound={high}, constraints='center')"
    theirs = f"np.log(price) ~ np.log(area) + {spline} + rooms * district"
    formula = f"log(price) ~ log(area) + spline(age, {SPLINE_TERMS}) + rooms * district"

    def ours():
        found = gradfit.summarize(gradfit.GDRegressor(formula=formula).fit(frame), frame)
        return str(found) and found.terms["log(area)"].std_error

    def statsmodels():
        fit = smf.ols(theirs, frame).fit()
        return fit.summary2() and fit.bse["np.log(area)"]

    def glum():
        model = optional("glum").GeneralizedLinearRegressor(
            formula=theirs, alpha=0, drop_first=True, robust=False
        )
        return (
            model.fit(frame, store_covariance_matrix=True, context={"np": np}).coef_table().se["np.log(area)"]
        )

    expected, peers = (
        statsmodels(),
        {"statsmodels": statsmodels} | ({"glum": glum} if optional("glum") else {}),
    )
    job = f"Frame of {n:,} rows to the summary, a formula with a log, a spline and an interaction"
    floor = 5 if n >= 1_000_000 else 1
    return Race(job, ours, peers, lambda error: abs(error / expected - 1), floor, "std error off by").run()


def rows():
    for n in (1000, 100_000, 1_000_000):
        yield summary(n)
