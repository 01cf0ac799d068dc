"""What a claim is made of: findings, each an interval that a threshold turns into a verdict."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypedDict

import numpy as np

from infocurve.studies.bootstrap import Draws, Estimate
from infocurve.studies.results import Results, Runs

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


@dataclass(frozen=True)
class Control:
    """What the runs gave, and what a dull explanation or the theory gives. The name says how they combine."""

    name: str = ""
    measured: float = np.nan
    value: float = np.nan


@dataclass(frozen=True)
class Finding:
    measure: str
    on: Runs
    estimate: Estimate
    holds: Threshold | None = None
    control: Control = Control()
    decisive: bool = True  # the others stand beside the verdict, and have no say in it
    variant: str = ""


class Difference(TypedDict):
    estimate: Estimate
    control: Control


def against(name: str, measured: Draws, control: Draws | float) -> Difference:
    """A finding's estimate and control, where the statistic is the difference from the control."""
    if not isinstance(control, Draws):
        control = Draws(np.array([control], dtype=np.float64), measured.runs)
    return {
        "estimate": (measured - control).estimate(),
        "control": Control(f"minus that of {name}", measured.observed, control.observed),
    }


Check = Callable[[Results, str], Iterator[Finding]]


@dataclass(frozen=True)
class Claim:
    name: str
    statement: str
    holds_when: str
    figure: str
    check: Check
    families: tuple[str, ...]  # the config's entries that decide the verdict; for P12, a whole study
    variants: Mapping[str, str] = field(default_factory=dict)  # other entries, each with what it changes
    tallied: bool = True


def claim(
    name: str, statement: str, holds_when: str, figure: str, *experiments: Any, **options: Any
) -> Callable[[Check], Claim]:
    """Make a check into a claim. The arguments are `Claim`'s."""
    return lambda check: Claim(name, statement, holds_when, figure, check, *experiments, **options)
