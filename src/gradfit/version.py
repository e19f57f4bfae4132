"""The release's number, apart from the package's `__init__`, which imports every public part."""

__version__ = "0.1.0"
