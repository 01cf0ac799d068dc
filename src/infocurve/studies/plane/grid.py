"""A grid of information planes."""

from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from infocurve.plane.panels import HEIGHT, draw_bound, draw_chain, draw_trajectory, frame
from infocurve.plotting.style import GREY, INK, footnote, headline, legend_above, series_style, styled


@styled()
def draw_planes(table: pd.DataFrame) -> Figure:
    rows, columns = table["row"].max() + 1, table["column"].max() + 1
    # A row that shows one set of runs in both planes lists them once, at its side.
    paired = table["across"].nunique() > 1
    figure = Figure(figsize=(9.6, 3.4 * rows + (0.4 if paired else 1)))
    grid = figure.subplots(rows, columns, squeeze=False)
    for letter, (_, panel) in zip("abcdefghi", table.groupby(["row", "column"]), strict=False):
        row, column, title, caveat = panel[["row", "column", "title", "caveat"]].iloc[0]
        axes = grid[row, column]
        series = _draw_panel(axes, panel)
        if paired and column:
            headline(axes, f"({letter}) the same, against the error")
            axes.legend(series.values(), series, loc="upper left", bbox_to_anchor=(1.02, 1))
            continue
        headline(axes, f"({letter}) {title}", caveat, width=66 if paired else 52)
        if not paired:
            axes.legend(series.values(), series, loc="upper left", bbox_to_anchor=(0, -0.22), borderaxespad=0)
    legend_above(figure)
    footnote(
        figure,
        "Means over the runs kept (by default, those that converged) at geometrically spaced steps, with one"
        " standard error where there are several."
        " Arrows show time, and the outlined marker is the last step.",
    )
    return figure


def _draw_panel(axes: Axes, panel: pd.DataFrame) -> dict[str, Line2D]:
    """Returns the series' legend entries. The references are labelled for the figure's own legend."""
    across, entries = panel["across"].iloc[0], {}
    for _, points in panel.groupby(["kind", "series", "style"], sort=False):
        kind, name, index = points[["kind", "series", "style"]].iloc[0]
        style: dict[str, Any] = series_style(index) if index >= 0 else {"color": GREY}
        x, y = points[across], points[HEIGHT]
        match kind:
            case "measured" | "steps":
                draw_trajectory(axes, points, across, **style)
                entries[name] = Line2D([], [], **style)
            case "end":
                axes.plot(x, y, linestyle="none", mfc="none", mew=0.6, alpha=0.6, **style)
                axes.plot([], [], "o", color=GREY, mfc="none", mew=0.6, label="where each run ends")
            case "chain":
                draw_chain(axes, points, across, color=style["color"])
                axes.plot([], [], ":", color=GREY, label="α-chain")
            case "bound":
                draw_bound(axes, points, across, label=name, linestyle="--" if across == "h_pred" else "-.")
            case "ideal":
                axes.plot(x, y, "x", color=INK, markersize=6, zorder=6, label="ideal end point")
            case "peak":
                star: dict[str, Any] = {"mfc": "white", "mec": INK, "mew": 0.8, "markersize": 11}
                axes.plot(x, y, "*", **star, zorder=6, label="the chain's peak")
    frame(axes, across)
    return entries
