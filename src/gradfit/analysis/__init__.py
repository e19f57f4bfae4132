"""What a fit means: statistics, diagnostics and comparisons."""
