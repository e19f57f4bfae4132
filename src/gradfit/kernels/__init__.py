"""Compiled inner loops: arrays and constants in, arrays out."""
