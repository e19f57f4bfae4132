"""Minimising J under each of a list of penalties, for far less than as many fits."""
