"""Several fits of the same rows, side by side. Start at `plan.py`."""
