"""`summarize` and prediction intervals against statsmodels, and model files against joblib."""

import tempfile
from pathlib import Path

import joblib
import numpy as np
import statsmodels.api as sm
from sklearn.linear_model import LinearRegression
from statsmodels.stats.diagnostic import het_breuschpagan, linear_reset
from statsmodels.stats.stattools import durbin_watson

import gradfit
from benchmarks.harness import Race, awkward

SHAPES = [(200, 3), (10_000, 20), (500_000, 20), (30_000, 300)]


def furthest_from(expected):
    return lambda found: float(np.max(abs(np.asarray(found) / expected - 1)))


def summary(n, d, kind):
    X, y = awkward(n, d)
    A = sm.add_constant(X)

    def ours():
        model = gradfit.GDRegressor().fit(X, y)
        terms = gradfit.summarize(model, X, y, robust=kind != "nonrobust" and kind).terms
        return [term.std_error for term in terms.values()]

    def theirs(method):
        fit = sm.OLS(y, A).fit(method, cov_type=kind, use_t=True)
        return (fit.bse, fit.pvalues, fit.conf_int(), fit.rsquared_adj)[0]

    job = f"Fit and `summarize`{'' if kind == 'nonrobust' else ', ' + kind}, {n:,} × {d}"
    peers = {"statsmodels": lambda: theirs("pinv"), "statsmodels (QR)": lambda: theirs("qr")}
    return Race(job, ours, peers, furthest_from(theirs("qr")), label="std errors off by").run()


def diagnosed(n, d):
    X, y = awkward(n, d)
    A = sm.add_constant(X)

    def ours():
        return len(gradfit.summarize(gradfit.GDRegressor().fit(X, y), X, y).diagnostics)

    def theirs():
        fit = sm.OLS(y, A).fit("qr")
        tests = het_breuschpagan(fit.resid, A)[1], linear_reset(fit, 2, use_f=True).pvalue
        return sum(p < 0.002 for p in tests) + (durbin_watson(fit.resid) < 1.5)

    peer, job = "statsmodels' three tests", f"Fit, `summarize` and diagnostics, {n:,} × {d}"
    return Race(job, ours, {peer: theirs}, float, label="faults found").run()


def diagnostics():
    for n, d in SHAPES[:3]:
        yield diagnosed(n, d)


def summaries():
    for n, d in SHAPES:
        yield summary(n, d, "nonrobust")
    yield summary(100_000, 20, "HC1")
    yield summary(100_000, 20, "HC3")


def intervals():
    X, y = awkward(100_000, 20)
    A = sm.add_constant(X)
    model, fit = gradfit.GDRegressor().fit(X, y), sm.OLS(y, A).fit()
    peers = {"statsmodels": lambda: fit.get_prediction(A).conf_int(obs=True)}
    off = furthest_from(np.diff(peers["statsmodels"]()))
    job = "`predict_interval`, 100,000 × 20"
    yield Race(
        job, lambda: model.predict_interval(X), peers, lambda b: off(np.diff(b)), label="widths off by"
    ).run()


def round_trip(d, path):
    X, y = awkward(5 * d + 100, d)
    model, peer = gradfit.GDRegressor().fit(X, y), LinearRegression().fit(X, y)

    def ours():
        model.save(path)
        return gradfit.load(path), model

    def theirs():
        joblib.dump(peer, path)
        return joblib.load(path), peer

    def change(pair):
        return float(abs(pair[0].predict(X) - pair[1].predict(X)).max())

    return Race(
        f"Save and load, {d} columns", ours, {"joblib": theirs}, change, label="predictions off by"
    ).run()


def files():
    with tempfile.TemporaryDirectory() as folder:
        for d in (10, 100, 1000):
            yield round_trip(d, Path(folder, "model"))


def rows():
    for section in (summaries, diagnostics, intervals, files):
        yield from section()
