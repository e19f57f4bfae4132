"""Stages 2 and 3, tally and decide: the typing rule, which says what kind of column some cells make."""
