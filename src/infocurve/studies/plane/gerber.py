"""The first paper's Figure 6: measured conditional entropies over Mrs Gerber's bound."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from infocurve.plane.bounds import gerber_bound
from infocurve.plane.coordinates import fano_bound
from infocurve.plane.panels import draw_arrows
from infocurve.plotting.style import GREY, footnote, headline, series_style, styled
from infocurve.studies.aggregates import Aggregates, kept_runs, mean_curve


def figure_6(aggregates: Aggregates) -> pd.DataFrame:
    series = []
    for settings in aggregates.family("spirals_classes"):
        classes = int(settings["classes"])
        across = np.linspace(0, np.log(classes), 200)
        for style, (noise, rows) in enumerate(aggregates.of("trajectories", settings).groupby("noise")):
            kept, count = kept_runs(rows)
            shared = {"classes": classes, "noise": noise, "style": style, "caveat": settings["caveat"]}
            measured = mean_curve(kept, ["h_clean_given_pred", "h_label_given_pred"])
            series.append(measured.assign(**shared, kind="measured", series=f"p = {noise:g} ({count})"))
            # Symmetric noise has H(z) = Ψ(p).
            bound = gerber_bound(across, fano_bound(rows["noise"].iloc[0], classes), classes)
            line = pd.DataFrame({"h_clean_given_pred": across, "h_label_given_pred": bound})
            series.append(line.assign(**shared, kind="bound", series="Mrs Gerber's bound"))
    return pd.concat(series, ignore_index=True)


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
