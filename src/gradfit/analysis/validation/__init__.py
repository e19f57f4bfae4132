"""How far a model holds on rows that it was not fitted to."""
