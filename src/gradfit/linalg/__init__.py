"""The Hessian AᵀWA of a table, in the form that suits it, and its preconditioner."""
