"""The model file: its format, and how it is written and read."""
