import gc
import os
from pathlib import Path

import pytest

# Idle threads of BLAS and OpenMP would spin on the core of another pytest worker. The workers inherit these.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")  # the least: 2⁴ cycles
os.environ.setdefault("OMP_WAIT_POLICY", "passive")


def pytest_collection_finish():
    """Spare each later search for garbage the modules and tests, which live to the end."""
    gc.freeze()


@pytest.fixture(scope="session")
def shared_data():
    """The folder of published data sets that sits beside a full checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("needs the published data sets in ../shared/data")
    return folder


@pytest.fixture(scope="module")
def started():
    """A client of two Dask worker processes."""
    from distributed import Client, LocalCluster

    scheduler = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": scheduler}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, processes=True, **options) as processes,
        Client(processes, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def client(started):
    import dask

    with dask.config.set(scheduler=started), started.as_current():
        yield started


@pytest.fixture(params=["threads", "processes"])
def anywhere(request):
    if request.param == "processes":
        request.getfixturevalue("client")
