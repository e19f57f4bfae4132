"""Choosing the penalty: the spreads that standardise it, and cross-validation of its strength."""
