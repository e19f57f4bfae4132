"""An output file is what its extension says, or is refused."""

import os
from typing import Literal, TypeAlias

from gradfit.errors import InputError

OutputFormat: TypeAlias = Literal["CSV", "JSON", "HTML"]

_OWN: dict[OutputFormat, tuple[str, ...]] = {"CSV": (".csv",), "JSON": (".json",), "HTML": (".html", ".htm")}
# Other programs would take a file with one of these for something else. Any other extension promises nothing.
_KNOWN = {
    *(extension for extensions in _OWN.values() for extension in extensions),
    *(".tsv", ".tab", ".jsonl", ".ndjson", ".xml", ".yaml", ".yml", ".toml", ".arff", ".svm", ".libsvm"),
    *(".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"),
    *(".parquet", ".pq", ".feather", ".arrow", ".ipc", ".orc", ".avro"),
    *(".dta", ".sav", ".sas7bdat", ".rds", ".rda", ".rdata", ".mat", ".h5", ".hdf5", ".npy", ".npz"),
    *(".pkl", ".pickle", ".joblib", ".onnx", ".pmml", ".pt", ".db", ".sqlite", ".duckdb"),
    *(".pdf", ".docx", ".doc", ".pptx", ".md", ".tex", ".ipynb", ".png", ".jpg", ".jpeg", ".svg"),
    *(".gz", ".bz2", ".xz", ".zst", ".zip", ".7z", ".tar"),
}  # fmt: skip


def check_extension(path: str | os.PathLike[str], written_as: OutputFormat) -> None:
    """Refuse a name whose extension belongs to another format than the one that will be written."""
    stem, extension = os.path.splitext(path)
    if extension.lower() in _KNOWN.difference(_OWN[written_as]):
        own = _OWN[written_as][0]
        raise InputError(
            f"Cannot write {os.fspath(path)}: this output is {written_as}, not {extension}. "
            f"Call it {stem.removesuffix(own)}{own}."
        )
