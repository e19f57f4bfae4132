"""Faults that a model's residuals show, each with a remedy to paste. Start at `diagnose.py`.

A fault is reported only if it is both beyond chance and large enough to matter."""
