"""What a check reports: one statistic, measured on one set of runs."""

from dataclasses import dataclass
from typing import TypedDict

import numpy as np

from infocurve.claims.bootstrap import Draws, Estimate
from infocurve.claims.results import Runs
from infocurve.claims.verdicts import Threshold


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
