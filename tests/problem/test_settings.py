"""Settings are checked once, so what passes must be safe for the arithmetic inside."""

import pytest

from gradfit.errors import InputError
from gradfit.problem.settings import Settings


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *((name, 10**400) for name in ("alpha", "tol", "learning_rate", "epsilon", "half_life", "power")),
        ("alpha", [1, 10**400]),
        ("average", 2**64),
    ],
    ids=lambda each: each if isinstance(each, str) else type(each).__name__,
)
def test_a_number_too_large_for_the_machine_is_refused_by_name(name, value):
    with pytest.raises(InputError, match=f"{name} must be"):
        Settings.checked(**{name: value})
