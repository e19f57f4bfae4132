"""What every source of rows must do. A source's tests subclass `SourceSuite` and say how to store a table."""

import numpy as np
import pytest
from sklearn.linear_model import ElasticNet, Ridge
from sklearn.model_selection import KFold
from sklearn.preprocessing import PolynomialFeatures

from gradfit import ConvergenceWarning, DivergenceError, GDClassifier, GDRegressor, InputError
from gradfit.schedules import InverseTime
from tests.reference import (
    LINKED,
    awkward,
    excess,
    least_squares,
    linear_program,
    link_excess,
    link_objective,
    objective,
    outcome,
    slope_of,
    tame,
    textbook,
)

LOSSES = [
    {"loss": "squared_error"},
    {"loss": "huber", "epsilon": 0.4},
    {"loss": "epsilon_insensitive", "epsilon": 0.2},
    {"loss": "squared_epsilon_insensitive", "epsilon": 0.2},
    {"loss": "quantile", "quantile": 0.7},
]


def weights_for(y):
    return np.random.default_rng(1).integers(0, 4, len(y)).astype(float)


def parameters(model):
    return np.r_[model.intercept_, model.coef_]


def estimator(loss="squared_error", **settings):
    return GDClassifier(**settings) if loss == "logistic" else GDRegressor(loss=loss, **settings)


def linked(make, n, d, loss):
    """A table whose target suits a loss with a link."""
    X, y = make(n, d)
    return X, outcome(0.7 * (y - y.mean()) / y.std(), loss, np.random.default_rng(2))


class SourceSuite:
    settings = {}  # noqa: RUF012  (what the estimator needs to use this source)
    steps_in_sequence = True  # whether stochastic steps are exactly one machine's
    reports_bad_cells = True  # files drop such rows instead

    def store(self, X, y, w):
        """The arguments of `fit` for this table."""
        raise NotImplementedError

    def as_stored(self, X):
        """X's values after storing, which may round them."""
        return X

    def fit(self, X, y, w=None, **settings):
        return estimator(random_state=0, **self.settings, **settings).fit(*self.store(X, y, w))

    def table(self, make, *shape, **options):
        X, y = make(*shape, **options)
        return self.as_stored(X), y

    @staticmethod
    def predictions(model, X):
        return model.intercept_ + X @ model.coef_

    @pytest.mark.parametrize(
        ("shape", "given"),
        [
            ((150, 4), {}),
            ((150, 4), {"l1_ratio": 1, "cv": KFold(3)}),
            ((150, 2), {"degree": 2}),
            ((24, 70), {"l1_ratio": 0.5}),
            ((90, 2), {"loss": "huber", "epsilon": 0.4, "cv": 2}),
        ],
        ids=str,
    )
    def test_cross_validation_equals_that_of_arrays(self, shape, given):
        X, y = self.table(tame, *shape)
        w, given = weights_for(y), {"alpha": [0.3, 0.01], **given}
        ours, theirs = self.fit(X, y, w, **given), GDRegressor(**given).fit(X, y, w)
        np.testing.assert_allclose(ours.cv_results_["loss"], theirs.cv_results_["loss"], rtol=1e-6)
        np.testing.assert_allclose(parameters(ours), parameters(theirs), atol=1e-6)

    @pytest.mark.parametrize("weighted", [False, True])
    @pytest.mark.parametrize("d", [1, 5, 19])
    def test_the_default_fit_is_the_optimum(self, d, weighted):
        X, y = self.table(awkward, 403, d)
        w = weights_for(y) if weighted else None
        model = self.fit(X, y, w)
        assert model.converged_
        assert abs(excess(self.predictions(model, X), X, y, w)) <= 1e-10
        assert model.history_["loss"][-1] == pytest.approx(
            objective(self.predictions(model, X), 0, y, w), rel=1e-9
        )

    def test_collinear_constant_and_rare_columns_in_sorted_rows(self):
        X, y = self.table(awkward, 300, 3)
        X = np.c_[X, X[:, 0], np.full(300, 7.0), np.arange(300) == 17][np.argsort(y)]
        y = np.sort(y) + 50 * X[:, -1]
        model = self.fit(X, y)
        assert abs(excess(self.predictions(model, X), X, y)) <= 1e-10
        assert model.coef_[0] == pytest.approx(model.coef_[3], rel=1e-6)
        assert model.coef_[4] == 0

    def test_score_is_r_squared(self):
        X, y = self.table(awkward, 200, 4)
        w = weights_for(y)
        unexplained, total = (
            np.average((y - p) ** 2, weights=w) for p in (least_squares(X, y, w), np.average(y, weights=w))
        )
        assert self.fit(X, y, w).score(*self.store(X, y, w)) == pytest.approx(
            1 - unexplained / total, abs=1e-10
        )

    def test_several_targets(self):
        X, y = self.table(awkward, 150, 3)
        Y = np.c_[y, np.sin(y)]
        model = self.fit(X, Y)
        for j in range(2):
            assert abs(excess(model.intercept_[j] + X @ model.coef_[j], X, Y[:, j])) <= 1e-10

    def test_polynomials(self):
        X, y = self.table(tame, 200, 2)
        terms = PolynomialFeatures(3, include_bias=False).fit_transform(X)
        assert abs(excess(self.predictions(self.fit(X, y, degree=3), terms), terms, y)) <= 1e-10

    @pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
    def test_penalties(self, l1_ratio):
        X, y = self.table(tame, 200, 6)
        w = weights_for(y)
        peer = ElasticNet(alpha=0.05, l1_ratio=l1_ratio, tol=1e-13) if l1_ratio else Ridge(0.05 * w.sum())
        peer.fit(X, y, w)
        model = self.fit(X, y, w, alpha=0.05, l1_ratio=l1_ratio)
        np.testing.assert_allclose(parameters(model), parameters(peer), atol=1e-8)

    def test_huber_ends_where_the_gradient_vanishes(self):
        X, y = self.table(tame, 200, 3)
        model = self.fit(X, y, loss="huber")
        residuals = self.predictions(model, X) - y
        slopes = slope_of(residuals, "huber", model.epsilon_)
        assert model.epsilon_ == pytest.approx(1.345 * np.median(abs(residuals)) / 0.6745, rel=0.1)
        assert abs(np.c_[np.ones(200), X].T @ slopes).max() / 200 < 1e-6

    def test_quantile_matches_the_linear_program(self):
        X, y = self.table(awkward, 120, 2)
        model = self.fit(X, y, loss="quantile", quantile=0.8)
        reached = objective(self.predictions(model, X), 0, y, loss="quantile", quantile=0.8)
        assert reached <= linear_program(X, y, quantile=0.8) * (1 + 1e-8)

    @pytest.mark.parametrize("loss", LOSSES, ids=lambda loss: loss["loss"])
    @pytest.mark.parametrize(("method", "batch"), [("batch", 45), ("minibatch", 8), ("sgd", 1)])
    def test_an_explicit_rate_takes_the_textbooks_steps(self, method, batch, loss):
        if batch < 45 and not self.steps_in_sequence:
            pytest.skip("this source's stochastic steps run side by side")
        X, y = self.table(tame, 45, 3)
        w, rate = weights_for(y), InverseTime(0.05, decay=0.3)
        size = {"batch_size": batch} if method == "minibatch" else {}
        steps = {
            "method": method,
            "learning_rate": rate,
            "shuffle": False,
            "max_iter": 3,
            "tol": None,
            **size,
        }
        model = self.fit(X, y, w, alpha=0.02, l1_ratio=0.5, **steps, **loss)
        expected = textbook(X, y, rate, 3, batch, w, alpha=0.02, l1_ratio=0.5, **loss)[-1]
        np.testing.assert_allclose(parameters(model), expected, rtol=0, atol=1e-10)
        final = objective(self.predictions(model, X), model.coef_, y, w, 0.02, 0.5, **loss)
        assert model.history_["loss"][-1] == pytest.approx(final, rel=1e-10)

    @pytest.mark.parametrize("method", ["batch", "minibatch", "sgd"])
    def test_untuned_methods_come_close_on_sorted_rows(self, method):
        X, y = self.table(awkward, 260, 3)
        X, y = X[np.argsort(y)], np.sort(y)
        assert excess(self.predictions(self.fit(X, y, method=method), X), X, y) <= 1e-3

    def test_divergence_names_a_rate_that_works(self):
        X, y = self.table(tame, 80, 2)
        with pytest.raises(DivergenceError) as raised:
            self.fit(X, y, learning_rate=5.0, max_iter=30)
        losses = self.fit(X, y, learning_rate=raised.value.stable_rate, max_iter=5, tol=None).history_["loss"]
        assert (np.diff(losses) < 0).all()

    def test_early_stopping_holds_rows_out(self):
        X, y = self.table(tame, 200, 2)
        model = self.fit(X, y, early_stopping=True)
        assert 1e-8 < excess(self.predictions(model, X), X, y) < 0.05

    @pytest.mark.parametrize(("bad", "word"), [(np.nan, "NaN"), (np.inf, "infinity")])
    def test_a_bad_cell_is_named(self, bad, word):
        if not self.reports_bad_cells:
            pytest.skip("this source drops rows with missing cells")
        X, y = self.table(tame, 90, 3)
        X[71, 2] = bad
        with pytest.raises(ValueError, match=f"'x2' has {word} in row 71 "):
            self.fit(X, y)

    @pytest.mark.parametrize("loss", LINKED)
    def test_the_default_fit_under_a_link_is_the_optimum(self, loss):
        X, y = self.table(linked, awkward, 203, 4, loss)
        w = weights_for(y)
        model = self.fit(X, y, w, loss=loss)
        eta = self.predictions(model, X)
        assert model.converged_
        assert abs(link_excess(eta, X, y, w, loss=loss)) <= 1e-10
        assert model.history_["loss"][-1] == pytest.approx(
            float(link_objective(eta, y, w, loss=loss)), rel=1e-9
        )

    @pytest.mark.parametrize("loss", LINKED)
    @pytest.mark.parametrize(("method", "batch"), [("batch", 45), ("minibatch", 8), ("sgd", 1)])
    def test_an_explicit_rate_under_a_link_takes_the_textbooks_steps(self, method, batch, loss):
        if batch < 45 and not self.steps_in_sequence:
            pytest.skip("this source's stochastic steps run side by side")
        X, y = self.table(linked, tame, 45, 3, loss)
        w, size = weights_for(y), {"batch_size": batch} if method == "minibatch" else {}
        steps = {
            "method": method,
            "learning_rate": 0.03,
            "shuffle": False,
            "max_iter": 3,
            "tol": None,
            **size,
        }
        model = self.fit(X, y, w, alpha=0.02, l1_ratio=0.5, loss=loss, **steps)
        expected = textbook(X, y, 0.03, 3, batch, w, alpha=0.02, l1_ratio=0.5, loss=loss)[-1]
        np.testing.assert_allclose(parameters(model), expected, rtol=0, atol=1e-10)

    @pytest.mark.parametrize("loss", ["logistic", "poisson"])
    def test_untuned_batches_under_a_link_come_close(self, loss):
        X, y = self.table(linked, awkward, 260, 3, loss)
        model = self.fit(X, y, method="minibatch", loss=loss)
        assert link_excess(self.predictions(model, X), X, y, loss=loss) <= 1e-3

    def test_separation_is_named(self):
        X, y = self.table(linked, tame, 120, 2, "logistic")
        X = np.c_[X, (y == 1) & (np.arange(120) < 20)]
        with pytest.warns(ConvergenceWarning, match="separation.* from 'x2'\\."):
            assert not self.fit(X, y, loss="logistic").converged_

    def test_a_target_outside_the_losses_range_is_named(self):
        X, y = self.table(linked, tame, 90, 2, "poisson")
        y[71] = -2
        with pytest.raises(InputError, match=r"0 or more, and '\w+' is -2 in (row 7[12]|line 73)\b"):
            self.fit(X, y, loss="poisson")
