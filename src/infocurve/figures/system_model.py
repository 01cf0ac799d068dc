"""A block diagram."""

from typing import Any

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.patches import Circle, FancyBboxPatch

from infocurve.figures.style import BLUE, GREY, INK, styled

_TEXT: dict[str, dict[str, Any]] = {
    "variable": {"fontsize": 14},
    "box": {"fontsize": 10},
    "sum": {"fontsize": 14},
    "note": {"fontsize": 8.5, "color": GREY},
}
_LINKS: dict[str, dict[str, Any]] = {
    "arrow": {"arrowstyle": "-|>", "color": INK},
    "comparison": {"arrowstyle": "-", "color": GREY, "linestyle": ":"},
}


@styled()
def draw_system_model(table: pd.DataFrame) -> Figure:
    figure = Figure(figsize=(7, 3.3))
    axes = figure.subplots()
    axes.set(xlim=(-0.5, 8.9), ylim=(-2.7, 1.6), aspect="equal")
    axes.set_axis_off()
    for part in table.to_dict("records"):
        kind, x, y = part["kind"], part["x"], part["y"]
        if kind in _LINKS:
            axes.annotate(
                "",
                (part["to_x"], part["to_y"]),
                (x, y),
                arrowprops=_LINKS[kind] | {"shrinkA": 0, "shrinkB": 0},
            )
            continue
        if kind == "box":
            axes.add_patch(
                FancyBboxPatch((x - 0.9, y - 0.35), 1.8, 0.7, "round,pad=0.1", fc="#E6F1F7", ec=BLUE)
            )
        elif kind == "sum":
            axes.add_patch(Circle((x, y), 0.23, fill=False, color=INK))
        axes.text(x, y, part["text"], ha="center", va="center", **_TEXT[kind])
    return figure
