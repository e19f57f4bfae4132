"""A formula on a table's columns: its values, what it learns from the training rows, and its features."""
