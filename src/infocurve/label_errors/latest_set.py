"""The audit of a run whose training set may have been exchanged on the way."""

from itertools import takewhile
from pathlib import Path
from typing import Any

import pandas as pd

from infocurve.label_errors.auditing import Audit, audit
from infocurve.label_errors.evidence import RECORDED, read_evidence

IDENTITY = ["id", "y_true"]  # of a training set: its examples and their labels


def audit_latest_set(log: Path, run: str, classes: list[Any] | None) -> Audit:
    """Audit the last training set in a log: a reloaded loader may have brought other examples or labels."""
    evidence = read_evidence(log, run, "train")
    last = evidence.read(evidence.steps[-1], IDENTITY)
    steps = list(takewhile(lambda step: evidence.read(step, IDENTITY).equals(last), evidence.steps[::-1]))
    if len(steps) == len(evidence.steps):
        return audit(log, run=run, split="train")
    table = pd.concat(evidence.read(step, RECORDED).to_pandas().assign(step=step) for step in steps)
    return audit(table, classes=classes)
