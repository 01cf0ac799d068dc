"""Measured conditional entropies over Mrs Gerber's bound, a panel for each number of classes."""

import pandas as pd
from matplotlib.figure import Figure

from infocurve.figures.captions import footnote, headline
from infocurve.figures.panels import draw_arrows
from infocurve.figures.style import GREY, series_style, styled

_ACROSS, _UP = "h_clean_given_pred", "h_label_given_pred"


@styled()
def draw_gerber(table: pd.DataFrame) -> Figure:
    figure, panels = Figure(figsize=(8, 3.6)), table.groupby("classes")
    for axes, (classes, panel) in zip(
        figure.subplots(1, panels.ngroups, squeeze=False)[0], panels, strict=True
    ):
        for _, points in panel.groupby(["style", "kind"]):
            style, x, y = series_style(points["style"].iloc[0]), points[_ACROSS], points[_UP]
            if points["kind"].iloc[0] == "bound":
                axes.plot(x, y, "--", color=style["color"], linewidth=1)
                continue
            axes.plot(x, y, linestyle="none", label=points["series"].iloc[0], **style)
            bars = {"color": style["color"], "alpha": 0.4, "linewidth": 0.7}
            axes.vlines(x, points[f"{_UP}_low"], points[f"{_UP}_high"], **bars)
            axes.hlines(y, points[f"{_ACROSS}_low"], points[f"{_ACROSS}_high"], **bars)
            draw_arrows(axes, x.to_numpy(), y.to_numpy(), style["color"])
        axes.plot([], [], "--", color=GREY, linewidth=1, label="Mrs Gerber's bound")
        axes.set(xlabel=r"$H(\tilde{y} \mid \hat{y})$ (nats)", ylabel=r"$H(y \mid \hat{y})$ (nats)")
        axes.legend(loc="lower right")
        headline(axes, f"Spirals, K = {classes}", panel["caveat"].iloc[0])
    footnote(figure, "Means over the runs kept; bars are one standard error. Arrows show time.")
    return figure
