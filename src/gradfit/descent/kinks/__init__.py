"""The route for a loss with kinks. Start at `route.py`."""
