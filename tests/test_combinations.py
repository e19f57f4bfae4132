"""Random mixtures of formulas, gaps, losses, penalties, weights, many levels and sources of rows.

Each is checked against a design matrix that is written out in NumPy, and against the same fit of a pandas
frame. `GRADFIT_MIXTURES=500 pytest tests/test_combinations.py` tries more of them.
"""

import os
import pickle
import re
from dataclasses import dataclass

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import optimize

import gradfit
from gradfit import GDClassifier, GDRegressor
from tests import reference
from tests.reference import LINKED, indicators

pytestmark = pytest.mark.filterwarnings("ignore::gradfit.DataWarning")


def levels_of(column):
    return indicators(pd.factorize(column)[0]).toarray()


TERMS = {  # each with its columns of the design matrix
    "a": lambda t: [t.a],
    "log(a)": lambda t: [np.log(t.a)],
    "I(b / a)": lambda t: [t.b / t.a],
    "poly(b, 2)": lambda t: [t.b, (t.b - 2000) ** 2],
    "few": lambda t: [levels_of(t.few)],
    "many": lambda t: [levels_of(t.many)],
    "flag * a": lambda t: [t.flag, t.a, t.flag * t.a],
    "few * c": lambda t: [levels_of(t.few), t.c, levels_of(t.few) * t[["c"]].to_numpy()],
    "weekday(day)": lambda t: [levels_of(t.day.dt.day_of_week)],
    "day": lambda t: [(t.day - t.day.min()).dt.days],
}
PLAIN = ["a", "few", "many", "day"]  # the terms that need no formula
LOSSES = [
    {"loss": "squared_error"},
    {"loss": "huber", "epsilon": 0.7},
    {"loss": "quantile", "quantile": 0.3},
    *({"loss": name} for name in LINKED),
]
PENALTIES = [
    {},
    {},
    {},
    {"alpha": 0.02, "standardize": True},
    {"alpha": 0.01, "l1_ratio": 0.5, "standardize": True},
    {"alpha": [0.3, 0.03], "cv": 3},
    {"alpha": [0.1, 0.01], "cv": 3, "l1_ratio": 1},
]
SOURCES = ["polars", "csv", "streamed csv", "streamed parquet", "dask"]


@dataclass
class Mixture:
    table: pd.DataFrame
    terms: list[str]
    loss: dict
    settings: dict
    source: str
    weighted: bool
    has_offset: bool

    @classmethod
    def of(cls, seed):
        rng = np.random.default_rng(seed)

        def one_of(choices):
            return choices[rng.integers(len(choices))]

        n, loss, has_formula = one_of([400, 3300]), one_of(LOSSES), rng.random() < 0.7
        table = pd.DataFrame(
            {
                "a": rng.lognormal(size=n) * 10.0 ** rng.integers(-3, 6),
                "b": rng.uniform(1990, 2020, n),
                "c": rng.normal(size=n),
                "few": rng.choice(["north", "south", "east"], n),
                "many": [f"m{code}" for code in rng.permutation(n) % (n // 30)],
                "flag": 1 * (rng.random(n) < 0.3),
                "day": pd.Timestamp("2021-01-01") + pd.to_timedelta(rng.integers(700, size=n), "D"),
                "shift": rng.normal(0, 0.2, n),
                "w": rng.uniform(0.5, 3, n),
            }
        )
        eta = 0.2 * np.log(table.a / table.a.median()) + 0.3 * (table.few == "east") + 0.2 * table.c
        is_linked = loss["loss"] in LINKED
        table["y"] = reference.outcome(eta, loss["loss"], rng) if is_linked else eta + rng.standard_t(4, n)
        terms = rng.choice(list(TERMS) if has_formula else PLAIN, rng.integers(1, 5), replace=False).tolist()
        settings, has_offset = dict(one_of(PENALTIES)), has_formula and rng.random() < 0.3
        if has_formula:
            settings["formula"] = "y ~ " + " + ".join([*terms, *["offset(shift)"] * has_offset])
        if missing := one_of([None, "drop", "fill"]):
            settings["missing"] = missing
            for name in "a", "few":
                table[name] = table[name].mask(rng.random(n) < 0.1)
        weighted = rng.random() < 0.4
        if not has_formula:
            table = table[[*terms, "y", *["w"] * weighted]]
        return cls(table, terms, loss, settings, one_of(SOURCES), weighted, has_offset)

    def estimator(self):
        if self.loss["loss"] == "logistic":
            return GDClassifier(**self.settings)
        return GDRegressor(**self.settings, **self.loss)

    def given(self, source, folder):
        """X, y and the weights, as `fit` takes them."""
        table, has_formula = self.table, "formula" in self.settings
        if source.endswith(("csv", "parquet")):
            path = folder / f"table.{source.split()[-1]}"
            (table.to_csv if source.endswith("csv") else table.to_parquet)(path, index=False)
            return gradfit.scan(path), None if has_formula else "y", "w" if self.weighted else None
        held = {"pandas": lambda: table, "polars": lambda: pl.from_pandas(table)}.get(
            source, lambda: dd.from_pandas(table, npartitions=3)
        )()
        X, y = (held, None) if has_formula else (held[self.terms], held["y"])
        return X, y, held["w"] if self.weighted else None

    def design(self):
        """The rows that are fitted, and their design matrix."""
        used = [name for name in ("a", "few") if name in re.findall(r"\w+", " ".join(self.terms))]
        table, gaps = self.table, []
        if self.settings.get("missing") == "fill":
            if "a" in used:
                gaps, mean = [table.a.isna()], table.a.mean()
                table = table.assign(a=table.a.fillna(mean))
            table = table.assign(few=table.few.fillna("none")) if "few" in used else table
        table = table.dropna(subset=used)
        columns = [column for term in self.terms for column in TERMS[term](table)] + gaps
        return self.table.loc[table.index], np.column_stack([np.asarray(column, float) for column in columns])


def means(model, X):
    return model.predict_proba(X)[:, 1] if isinstance(model, GDClassifier) else model.predict(X)


def excess_loss(mixture, model):
    rows, A = mixture.design()
    y, w = rows.y.to_numpy(), rows.w.to_numpy() if mixture.weighted else None
    offset, loss = rows["shift"].to_numpy() if mixture.has_offset else 0.0, mixture.loss
    X = rows if "formula" in mixture.settings else rows[mixture.terms]
    if loss["loss"] in LINKED:
        eta = model.decision_function(X) if loss["loss"] == "logistic" else np.log(model.predict(X))
        return reference.link_excess(eta, A, y, w, offset, **loss)
    predictions, y = model.predict(X) - offset, y - offset
    if loss["loss"] == "squared_error":
        return reference.excess(predictions, A, y, w)
    if loss["loss"] == "quantile":
        best = reference.dual_program(reference.independent_axes(A).astype(float), y, w, loss["quantile"])
    else:
        axes, shares = reference.independent_axes(A).astype(float), np.ones(len(y)) if w is None else w

        def value_and_gradient(theta):
            r = axes @ theta - y
            return shares @ reference.loss_of(r, **loss), shares * reference.slope_of(r, **loss) @ axes

        found = optimize.minimize(value_and_gradient, 0 * axes[0], jac=True, method="L-BFGS-B", tol=1e-15)
        best = found.fun / shares.sum()
    return reference.objective(predictions, 0, y, w, **loss) / best - 1


@pytest.mark.parametrize("seed", range(int(os.environ.get("GRADFIT_MIXTURES", 30))))
def test_a_mixture_reaches_one_optimum_from_any_source_and_is_saved_whole(seed, tmp_path, monkeypatch):
    mixture = Mixture.of(seed)
    in_pandas = mixture.given("pandas", tmp_path)
    expected = mixture.estimator().fit(*in_pandas)
    if mixture.source.startswith("streamed"):
        monkeypatch.setattr("gradfit.inputs.scanned.IN_MEMORY_BYTES", 0)
        monkeypatch.setattr("gradfit.rows.stream.BLOCK_CELLS", 3000)
    given = mixture.given(mixture.source, tmp_path)
    model = mixture.estimator().fit(*given)
    assert model.converged_
    if "alpha" not in mixture.settings:
        assert abs(excess_loss(mixture, model)) < 1e-8
        ours, theirs = gradfit.summarize(model, *given), gradfit.summarize(expected, *in_pandas)
        for name, term in theirs.terms.items() if theirs.covariance else ():
            assert ours.terms[name].std_error == pytest.approx(term.std_error, rel=1e-4)

    X = in_pandas[0] if mixture.settings.get("missing") == "fill" else in_pandas[0].dropna()
    predictions = means(model, X)
    if mixture.loss["loss"] != "quantile":  # whose optimum need not be unique
        np.testing.assert_allclose(predictions, means(expected, X), rtol=1e-4, atol=1e-4)
    model.save(tmp_path / "model.json")
    for copy in gradfit.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(model)):
        np.testing.assert_array_equal(means(copy, X), predictions)
        np.testing.assert_allclose(means(copy, X[:3].to_dict("records")), predictions[:3], rtol=1e-9)
        copy.partial_fit(*in_pandas[:2], sample_weight=in_pandas[2])
        assert np.isfinite(means(copy, X)).all()
