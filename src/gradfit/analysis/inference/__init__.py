"""Standard errors and tests, from the sums of a survey. Start at `covariances.py`."""
