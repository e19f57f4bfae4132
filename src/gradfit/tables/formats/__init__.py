"""Stage 1, parse: each format of file or frame, as named columns of cells."""
