"""The first stage of a summary: one pass over the rows, for their sums and a sample. Start at `sums.py`."""
