"""Whole files through the pipeline, a piece at a time: stored for a fit, or streamed for predictions."""
