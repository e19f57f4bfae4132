from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def shared_data():
    """The folder of published data sets that sits beside a full checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("needs the published data sets in ../shared/data")
    return folder
