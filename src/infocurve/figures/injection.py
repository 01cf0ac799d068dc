"""Eigenvalues around the step at which noise is added, beside the run that goes on without it."""

import pandas as pd
from matplotlib.figure import Figure

from infocurve.errors import InputError
from infocurve.figures.captions import footnote, headline, legend_above
from infocurve.figures.style import BLUE, GREY, INK, RED, styled

_ARMS = {"noisy": (RED, "-", "noise added"), "clean": (BLUE, "--", "clean continuation")}


@styled()
def draw_injection(table: pd.DataFrame) -> Figure:
    if table.empty:
        raise InputError("no run of `injection` reached its switch. Raise training.steps or switch.below.")
    figure, panels = Figure(figsize=(9.6, 3.3)), table.groupby("rank")
    grid = figure.subplots(1, panels.ngroups, squeeze=False)[0]
    for axes, (rank, panel) in zip(grid, panels, strict=True):
        for targets, curve in panel.groupby("targets"):
            colour, line, label = _ARMS[str(targets)]
            axes.plot(curve["offset"], curve["value"], line, color=colour, label=label)
            axes.fill_between(
                curve["offset"], curve["value_low"], curve["value_high"], color=colour, alpha=0.15, lw=0
            )
        axes.axvline(0, color=INK, linestyle=":", linewidth=0.9, label="the switch")
        axes.set(
            xlabel="steps since the switch", ylabel=f"$\\lambda_{{{rank}}}$ of the training loss's Hessian"
        )
        headline(axes, f"Principal curvature {rank}", panel["caveat"].iloc[0])
    grid[0].axhline(
        table["stability_limit"].iloc[0], color=GREY, linestyle="-.", linewidth=0.9, label="2 / rate"
    )
    legend_above(figure)
    runs = f"{table['runs'].max()}/{table['total'].iloc[0]} runs"
    footnote(figure, f"Medians over the {runs} that reached the switch; bands hold the middle half.")
    return figure
