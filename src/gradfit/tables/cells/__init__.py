"""The cells of one column, and the ways in which their text can be read."""
