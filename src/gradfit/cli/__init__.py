"""The `gradfit` command."""
