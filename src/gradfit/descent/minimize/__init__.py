"""`gradfit.minimize`: gradient descent on any smooth function. Start reading at entry.py."""

from gradfit.descent.minimize.entry import Minimum, Step, minimize

__all__ = ["Minimum", "Step", "minimize"]
