"""Which runs share a colour, a legend entry and a reference chain."""

from collections.abc import Sequence

import pandas as pd
from matplotlib.figure import Figure

from infocurve.diagnosis.reading import title
from infocurve.diagnosis.reference import Noise, reference_chain
from infocurve.diagnosis.trace import Trace
from infocurve.figures.overlay import Group, draw_overlay
from infocurve.figures.style import COLOURS

MOST_DRAWN = 100


def overlay(traces: Sequence[Trace], noise: Noise | None = None) -> Figure:
    """Every run has its own colour while the colours last; after that, runs of one setting share theirs."""
    pooled = len(traces) > len(COLOURS)
    members: dict[tuple, list[Trace]] = {}
    for each in traces:
        keys = tuple((key, value) for key, value in each.keys.items() if not (pooled and key == "run"))
        members.setdefault(keys, []).append(each)
    shown = list(members.items())[:MOST_DRAWN]
    groups = []
    for keys, runs in shown:
        paths = [pd.DataFrame(each.points) for each in runs[: MOST_DRAWN // len(shown)]]
        label = ", ".join(filter(None, [title(dict(keys)), f"{len(runs)} runs" * (len(runs) > 1)]))
        groups.append(Group(label or "the classifier", paths, reference_chain(runs[0], noise)))
    drawn = sum(len(group.paths) for group in groups)
    return draw_overlay(groups, note=f"{drawn} of {len(traces)} runs drawn" * (drawn < len(traces)))
