"""Files and frames, as typed columns and then as numeric blocks."""
