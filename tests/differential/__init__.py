"""gradfit's default fit against independent solvers, on seeded random problems.

python -m tests.differential --trials 2000 --seed 1
"""
