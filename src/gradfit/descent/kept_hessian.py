"""A Hessian of a loss with a link, which serves for several Newton steps if that saves time.

A step's *contraction* is the share of J − J* that it leaves.
"""

import math

from gradfit.linalg.hessian import Hessian
from gradfit.linalg.preconditioner import Preconditioner
from gradfit.linalg.structure import PASS_OVERHEAD, Kind, Structure, direct_time
from gradfit.rows.source import Rows

# Steps toward separation leave 1/e each. Near an optimum, those with a sound Hessian leave under a hundredth.
SLOW_CONTRACTION = 0.05
# A sample's Hessian leaves at most this many times its terms for each row: the edge of Marchenko and Pastur's
# law is twice the root of that share.
_SAMPLE_CONTRACTION = 4


class KeptHessian:
    """The rows' share of a model's Hessian, and how far J has fallen since it was measured."""

    def __init__(
        self,
        hessian: Hessian,
        preconditioner: Preconditioner | None,
        mean_curvature: float,
        rows: Rows,
        sample: Rows,
        structure: Structure,
    ) -> None:
        self.hessian, self.preconditioner, self.mean_curvature = hessian, preconditioner, mean_curvature
        self._rows, self._sample, self._structure = rows, sample, structure
        self._falls: list[float] = []  # that its models have promised
        self._is_discarded = not mean_curvature > 0

    @property
    def is_reused(self) -> bool:
        """Whether the last model was made at another point than it was measured at."""
        return len(self._falls) > 1

    def record(self, fall: float) -> None:
        """Note the fall in J that a model with this Hessian promises."""
        self._falls.append(fall)

    def discard(self) -> None:
        self._is_discarded = True

    def is_worth_keeping(self, last_contraction: float, aim: float) -> bool:
        """Whether it would bring J − J* down to `aim` sooner than one that has yet to be measured.

        A row's curvature changes by a share of no more than its η has moved. So the contraction is about the
        mean square of the moves since the measurement, which is twice the fall over the mean curvature."""
        if self._is_discarded:
            return False
        of_sample = 0.0
        if self._sample is not self._rows:
            of_sample = _SAMPLE_CONTRACTION * self._rows.basis.size / self._sample.size.weighted_rows
        # Where curvatures differ widely, the steps so far tell more. Newton's method squares its contraction,
        # and a second step with the same Hessian leaves twice the distance that the first did.
        observed = last_contraction if self.is_reused else 4 * min(last_contraction, 1) ** 2
        contraction = max(of_sample + 2 * sum(self._falls) / self.mean_curvature, observed)
        if not contraction < min(SLOW_CONTRACTION + of_sample, 1):
            return False
        gap = contraction * self._falls[-1]
        if not 0 < aim < gap:
            return True
        if_new = of_sample + 2 * gap / self.mean_curvature
        steps_saved = math.log(aim / gap) * (1 / math.log(contraction) - 1 / math.log(if_new))
        return steps_saved < self._cost_in_passes()

    def _cost_in_passes(self) -> float:
        """That of a new Hessian. It counts for nothing beside steps that each take many passes."""
        if self._structure.kind is Kind.DIAGONAL:
            return 0.0
        overhead = self._rows.visit_time + PASS_OVERHEAD
        return (direct_time(self._sample, self._structure) + overhead) / (
            self._rows.size.pass_time + overhead
        )
