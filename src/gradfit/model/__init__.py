"""Columns, terms and coefficients together: fitting, predicting and the model file."""
