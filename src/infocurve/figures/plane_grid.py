"""A grid of information planes."""

from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from infocurve.figures.captions import footnote, headline
from infocurve.figures.panels import HEIGHT, draw_bound, draw_chain, draw_trajectory, frame
from infocurve.figures.style import GREY, INK, series_style, styled


@styled()
def draw_planes(table: pd.DataFrame) -> Figure:
    rows, columns = table["row"].max() + 1, table["column"].max() + 1
    # A row that shows one set of runs in both planes has one legend, at its side.
    paired = table["across"].nunique() > 1
    figure = Figure(figsize=(9.6, 3.4 * rows + (0 if paired else 0.9)))
    grid = figure.subplots(rows, columns, squeeze=False)
    for letter, (_, panel) in zip("abcdefghi", table.groupby(["row", "column"]), strict=False):
        row, column, title, caveat = panel[["row", "column", "title", "caveat"]].iloc[0]
        axes = grid[row, column]
        _draw_panel(axes, panel)
        if paired and column:
            headline(axes, f"({letter}) the same, against the error")
        else:
            headline(axes, f"({letter}) {title}", caveat)
        if not paired:
            axes.legend(*_entries([axes]), loc="upper left", bbox_to_anchor=(0, -0.2), borderaxespad=0)
        elif column:
            axes.legend(*_entries(list(grid[row])), loc="upper left", bbox_to_anchor=(1.02, 1))
    footnote(
        figure,
        "Means over the runs kept, at geometrically spaced steps; bars hold the middle half of the runs."
        " Arrows show time, and the outlined marker is the last step.",
    )
    return figure


def _draw_panel(axes: Axes, panel: pd.DataFrame) -> None:
    across = panel["across"].iloc[0]
    for _, points in panel.groupby(["kind", "series", "style"], sort=False):
        kind, name, index = points[["kind", "series", "style"]].iloc[0]
        style: dict[str, Any] = series_style(index) if index >= 0 else {"color": GREY}
        x, y = points[across], points[HEIGHT]
        match kind:
            case "measured" | "steps":
                draw_trajectory(axes, points, across, label=name, **style)
            case "chain":
                draw_chain(axes, points, across, color=style["color"])
                axes.plot([], [], ":", color=GREY, label="α-chain")
            case "bound":
                draw_bound(axes, points, across, label=name)
            case "ideal":
                axes.plot(x, y, "x", color=INK, markersize=6, zorder=6, label="ideal end point")
            case "peak":
                axes.plot(
                    x,
                    y,
                    "*",
                    mfc="white",
                    mec=INK,
                    mew=0.8,
                    markersize=11,
                    zorder=6,
                    label="the chain's peak",
                )
    frame(axes, across)


def _entries(panels: list[Axes]) -> tuple[list[Any], list[str]]:
    """Each label once, with the runs before the references."""
    entries = {
        label: handle
        for axes in panels
        for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    labels = sorted(entries, key=lambda label: " = " not in label)
    return [entries[label] for label in labels], labels
