"""The notation of formulas: what it means, what it refuses, and that nothing in it is run."""

import random

import numpy as np
import pytest

from gradfit import GDRegressor, InputError
from gradfit.problem.formula.expression import quoted
from gradfit.problem.formula.parsing import parse
from gradfit.problem.formula.response import transform_of


@pytest.mark.parametrize(
    ("text", "meaning"),
    [
        ("y ~ a * b", "y ~ a + b + a:b"),
        ("y~a*b*c-a:b:c", "y ~ a + b + c + a:b + a:c + b:c"),
        ("y ~ (a + b + c)**2", "y ~ a + b + c + a:b + a:c + b:c"),
        ("y ~ (a + b)^3", "y ~ a + b + a:b"),
        ("y ~ a:b + b:a + a + a:a", "y ~ a + a:b"),
        ("y ~ (a + b):c", "y ~ a:c + b:c"),
        ("y ~ (a + b) / c", "y ~ a + b + a:b:c"),
        ("y ~ a - 1", "y ~ a - 1"),
        ("y ~ 0 + a", "y ~ a - 1"),
        ("y ~ -1 + a + 1", "y ~ a"),
        ("y ~ .", "y ~ a + b + c"),
        ("y ~ . - b + log(b)", "y ~ a + c + log(b)"),
        ("y ~ .**2 - a:c", "y ~ a + b + c + a:b + b:c"),
        ("I(y / a) ~ . + offset(log(b))", "I(y / a) ~ c + offset(log(b))"),
        ("y ~ . + poly(a, 2) + C(b)", "y ~ c + poly(a, 2) + C(b)"),
        ("y ~ a + poly(a, degree=2)", "y ~ poly(a, 2)"),
        ("a + b", "~ a + b"),
        ("~ a", "~ a"),
        ("np.log(y) ~ factor(a) + ns(b, df=3)", "log(y) ~ C(a) + spline(b, 3)"),
        ("y ~ C(a, reference='x y') + C(b, 1990)", 'y ~ C(a, reference="x y") + C(b, reference="1990")'),
        ("`a b` ~ `c` + Sepal.Length + `1st` + größe", "`a b` ~ c + Sepal.Length + `1st` + größe"),
        ("y ~ I(-a^2*(b+1)/2e3 - (c - 1))", "y ~ I(-a**2 * (b + 1) / 2000 - (c - 1))"),
        (
            "y ~ I((-a)**b**-2)\n + I(a > 0 & b <= 1 | c == 2)",
            "y ~ I((-a)**b**(-2)) + I(a > 0 & b <= 1 | c == 2)",
        ),
    ],
)
def test_operators_mean_what_they_do_in_r(text, meaning):
    assert str(parse(text, ["y", "a", "b", "c"])) == meaning


@pytest.mark.parametrize("name", ["a", "a b", "a`b", "``", "1", ".", "a\\", "x ~ y", "", "'", "é\n", "log"])
def test_any_name_can_be_written(name):
    assert parse(f"y ~ {quoted(name)}").input_columns == (name,)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "ends where a column"),
        ("y ~ a +", "ends where a column"),
        ("y ~ (a", r"ends where '\)'"),
        ("y ~ living area", "character 12.*backticks"),
        ("y ~ `a", "never closed"),
        ("y ~ a ~ b", "needs an operator"),
        ("y ~ lgo(a)", r"Did you mean log\(\)"),
        ("y ~ lag(y)", "one row at a time"),
        ("log(Owner's spend) ~ a", "never closed.*backticks"),
        ("y ~ c(a)", r"Did you mean C\(\)"),
        ("y ~ a^2", r"poly\(x, 2\)"),
        ("y ~ 2 * a", r"I\(2 \* x\)"),
        ("y ~ a / 100", r"I\(x / 100\)"),
        ("y + z ~ a", "one target"),
        ("y ~ a | firm", r"C\(firm\)"),
        ("y ~ poly(a)", "number of terms"),
        ("y ~ poly(a, 2.5)", "whole number"),
        ("y ~ poly(a, 2, raw=TRUE)", "no further argument"),
        ("y ~ spline(a, k=3)", "called df"),
        ("y ~ log(poly(a, 2))", "within another"),
        ("y ~ I(1 + 2)", "no column"),
        ("y ~ I(0 < a < 1)", "two comparisons"),
        ("y ~ I(a * 1e999)", "too large"),
        ("y ~ a * offset(b)", "stands alone"),
        ("C(y) ~ a", "one number"),
        ("I(y == 'a') ~ a", "no level and no part of a date"),
        ("y ~ a + offset(year(b))", "no level and no part of a date"),
        ("log(y) ~ a + a:y", "'y' on both sides"),
        ("y ~ y + a", "both sides"),
        ("y ~ __import__('os').system('true')", "no such function"),
        ("y ~ I(a.__class__())", "no such function"),
        ("y ~ I([a for a in b])", "no meaning"),
        ("y ~ {a}", "no meaning"),
    ],
)
def test_a_fault_is_named_with_its_remedy(text, message):
    with pytest.raises(InputError, match=message):
        parse(text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("y ~ " + "(" * 5000 + "a" + ")" * 5000, "within each other"),
        ("y ~ " + "log(" * 5000 + "a" + ")" * 5000, "within each other"),
        ("y ~ I(" + "-" * 5000 + "a)", "within each other"),
        ("y ~ I(" + "a+" * 5000 + "a)", "within each other"),
        ("y ~ I(" + "a**" * 5000 + "a)", "within each other"),
        ("y ~ " + "a+" * 10**6, "characters"),
        ("y ~ " + "*".join(f"x{j}" for j in range(60)), "over 10 columns"),
        ("y ~ (" + "+".join(f"x{j}" for j in range(500)) + ")**9", "multiplies out"),
        ("y ~ (a + b)**99999999999", "whole number"),
    ],
    ids=range(9),
)
def test_a_deep_or_huge_formula_is_refused(text, message):
    with pytest.raises(InputError, match=message):
        parse(text)


def test_random_text_is_refused_or_else_prints_as_the_same_formula():
    words = [
        "a",
        "b",
        "`c d`",
        "1",
        "0",
        "2",
        ".",
        "+",
        "+",
        "-",
        "*",
        ":",
        "/",
        "**",
        "(",
        ")",
        ")",
        ",",
        "~",
    ]
    words += [
        "log(",
        "I(",
        "C(",
        "poly(",
        "offset(",
        "month(",
        "=",
        "==",
        "<",
        "&",
        "'x'",
        '"',
        "`",
        "\0",
        "é",
    ]
    rng, n_read = random.Random(0), 0
    for _ in range(20_000):
        text = rng.choice(["y ~ ", "y ~ I(a ", ""]) + " ".join(rng.choices(words, k=rng.randint(1, 7)))
        try:
            formula = parse(text, ["a", "b"])
        except InputError:
            continue
        n_read += 1
        again = parse(str(formula))
        assert set(map(frozenset, again.terms)) == set(map(frozenset, formula.terms)), text
        assert (again.response, again.offsets) == (formula.response, formula.offsets)
    assert n_read > 300


def test_random_arithmetic_has_the_value_that_python_gives_it():
    rng = random.Random(1)

    def arithmetic(depth):
        if not depth:
            return rng.choice(["a", "b", "2", "0.5"])
        left, right = arithmetic(rng.randrange(depth)), arithmetic(depth - 1)
        return rng.choice(
            ["{} + {}", "{} - {}", "{} * {}", "{} / {}", "-{} * ({})", "abs({})**-abs({})"]
        ).format(left, right)

    columns = dict(zip("ab", np.random.default_rng(0).uniform(1, 2, (2, 9)), strict=True))
    rows = [dict(zip("ab", cells, strict=True)) for cells in zip(*columns.values(), strict=True)]
    for _ in range(100):
        text = f"a * b + {arithmetic(3)}"
        try:
            with np.errstate(all="raise"):
                expected = eval(text, {"__builtins__": {"abs": abs}}, columns)
        except ArithmeticError:
            continue
        model = GDRegressor(formula=f"I({text}) - 1").fit(rows, expected)
        np.testing.assert_allclose(model.predict(rows), expected, atol=1e-12)
        assert parse(str(parse(f"I({text})"))) == parse(f"I({text})")


@pytest.mark.parametrize(
    ("left", "forward"),
    [
        ("log(y)", np.log),
        ("log1p(y)", np.log1p),
        ("log2(y)", np.log2),
        ("log10(y)", np.log10),
        ("sqrt(y)", np.sqrt),
        ("I(log(y))", np.log),
        ("log(1 + y)", np.log1p),
        ("log((y - 0.5) / 1000)", lambda y: np.log((y - 0.5) / 1000)),
    ],
)
def test_a_log_or_a_root_on_the_left_is_undone(left, forward):
    transform, y = transform_of(parse(f"{left} ~ a").response), np.array([1.0, 7.5, 1e4])
    assert transform.target == "y"
    np.testing.assert_allclose(transform.undo(forward(y), np), y, rtol=1e-13)


def test_other_left_sides_are_predicted_as_written():
    assert transform_of(parse("I(y / z) ~ a").response) is None
    assert transform_of(parse("log(y / z) ~ a").response).target == "I(y / z)"
