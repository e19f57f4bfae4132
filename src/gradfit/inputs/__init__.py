"""Whatever a user passes as X, y and weights. Each kind of X has an adapter, which `lookup` finds."""
