"""A fit or a comparison as one HTML page that needs nothing else."""
