"""Sources of rows: all that descent knows of storage."""
