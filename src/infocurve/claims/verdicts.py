"""From an interval and a threshold to a verdict."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from infocurve.claims.bootstrap import Estimate

REPRODUCED, INCONCLUSIVE, NOT_REPRODUCED = "reproduced", "inconclusive", "not reproduced"
WORST_FIRST = (NOT_REPRODUCED, INCONCLUSIVE, REPRODUCED)
FEWEST_RUNS = 5


@dataclass(frozen=True)
class Threshold:
    side: Literal["<", ">"]
    value: float

    def verdict(self, estimate: Estimate) -> str:
        """Whether the whole interval is on the claimed side, on the other, or on both.

        >>> [below(0.1).verdict(Estimate(0.05, 0.02, high, runs=20)) for high in (0.08, 0.12)]
        ['reproduced', 'inconclusive']
        """
        if estimate.runs < FEWEST_RUNS or np.isnan(estimate.low):
            return INCONCLUSIVE
        clears = [
            end < self.value if self.side == "<" else end > self.value
            for end in (estimate.low, estimate.high)
        ]
        return WORST_FIRST[sum(map(int, clears))]


def below(value: float) -> Threshold:
    return Threshold("<", value)


def above(value: float) -> Threshold:
    return Threshold(">", value)
