"""One frame in each kind of storage that `summarize` reads, cut into several blocks where it can be."""

import dask.dataframe as dd
import pytest

import gradfit
from gradfit.inputs import scanned
from gradfit.rows import stream

STORES = ["memory", "streamed", "dask"]


@pytest.fixture(params=STORES)
def summary_in_store(request, tmp_path, monkeypatch):
    """Fit some columns of a frame in memory, and sum the fit up from a store that holds all its columns."""

    def summary(frame, inputs, target, weight=None, settings=None, **options):
        weights = weight and frame[weight]
        model = gradfit.GDRegressor(**settings or {}).fit(frame[inputs], frame[target], weights)
        if request.param == "streamed":
            monkeypatch.setattr(scanned, "IN_MEMORY_BYTES", 0)
            monkeypatch.setattr(stream, "BLOCK_CELLS", len(frame))
            monkeypatch.setattr(stream, "_ROWS_A_TERM", 0)
            frame.to_csv(tmp_path / "table.csv", index=False)
            return gradfit.summarize(model, gradfit.scan(tmp_path / "table.csv"), target, weight, **options)
        table = dd.from_pandas(frame.reset_index(drop=True), 5) if request.param == "dask" else frame
        return gradfit.summarize(model, table, table[target], weight and table[weight], **options)

    return summary
