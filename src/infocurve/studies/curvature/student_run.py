"""Likelihood, test error and sub-manifold entropy along training: for one run, and for all."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from infocurve.plotting.style import (
    BLUE,
    GREEN,
    GREY,
    INK,
    ORANGE,
    PURPLE,
    RED,
    footnote,
    headline,
    legend_above,
    styled,
)

_AXES = {
    "likelihood": "training log-likelihood (nats)",
    "error": "test mean squared error",
    "volume": r"sub-manifold entropy, as $e^S$",
    "likelihood ratio": "student's − teacher's (nats)",
    "relative error": "test error / the run's least",
    "relative volume": r"$e^S$ / the run's maximum",
}
_SERIES: dict[str, dict[str, Any]] = {
    "student": {"color": BLUE},
    "student (array)": {"color": BLUE, "label": "student"},
    "student (exact)": {
        "color": INK,
        "linestyle": "none",
        "marker": "o",
        "mfc": "none",
        "label": "exact test error",
    },
    "teacher": {"color": ORANGE},
    "constant predictor": {"color": GREY, "linestyle": "-."},
    "near its maximum": {
        "color": GREEN,
        "linestyle": "none",
        "marker": "s",
        "ms": 4,
        "label": "band around the maximum",
    },
}


@styled()
def draw_student_run(table: pd.DataFrame) -> Figure:
    scopes = table.groupby("scope", sort=False)
    rows = scopes["panel"].nunique().max()
    figure = Figure(figsize=(8.4, 2.1 * rows + 1))
    grid = figure.subplots(rows, scopes.ngroups, sharex=True, squeeze=False)
    for column, (scope, points) in zip(grid.T, scopes, strict=True):
        for axes, (panel, curves) in zip(column, points.groupby("panel", sort=False), strict=False):
            _draw_panel(axes, curves)
            axes.set_ylabel(_AXES[str(panel)])
            if panel == "likelihood ratio":
                axes.axhline(0, **_SERIES["teacher"])
        headline(column[0], str(scope), points["caveat"].iloc[0])
        column[-1].set_xlabel("step")
    legend_above(figure, columns=4)
    footnote(
        figure, "Bands hold the middle half of the runs. The first steps, far from the data, leave the axes."
    )
    return figure


def _draw_panel(axes: Axes, curves: pd.DataFrame) -> None:
    for name, curve in curves.groupby("series", sort=False):
        style: dict[str, Any] = {"label": str(name)} | _SERIES[str(name)]
        axes.plot(curve["step"], curve["value"], **style)
        axes.fill_between(
            curve["step"], curve["value_low"], curve["value_high"], color=style["color"], alpha=0.15, lw=0
        )
    first = curves.iloc[0]
    axes.axvline(first["crossing_step"], color=RED, linestyle="--", linewidth=1, label="likelihoods cross")
    axes.axvline(first["test_min_step"], color=PURPLE, linestyle=":", linewidth=1.4, label="least test error")
    settled = curves.loc[curves["step"] >= 0.015 * curves["step"].max(), ["value", "value_low", "value_high"]]
    values = settled.to_numpy(float)[np.isfinite(settled.to_numpy(float))]
    if len(values) and (margin := 0.08 * np.ptp(values)):
        axes.set_ylim(values.min() - margin, values.max() + margin)
