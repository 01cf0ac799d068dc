"""How far each run's crossing is from its least test error: in steps, and in error."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from infocurve.figures.captions import footnote, headline, legend_above
from infocurve.figures.style import BLUE, INK, ORANGE, styled

_DISTANCE = "crossing step − step of the least test error"


@styled()
def draw_crossings(runs: pd.DataFrame) -> Figure:
    figure = Figure(figsize=(8, 3.5))
    histogram, cost = figure.subplots(1, 2, sharex=True)
    crossed = runs.dropna(subset="distance")
    plain, censored = crossed[~crossed["censored"]], crossed[crossed["censored"]]
    labels = [f"{len(plain)} runs", f"{len(censored)} censored: test error still falling at the last step"]

    # An odd number of bins, so that one is centred on 0.
    reach = max(np.abs(crossed["distance"].to_numpy(float)).max(initial=0), 1)
    distances = [plain["distance"].to_numpy(float), censored["distance"].to_numpy(float)]
    bins = np.linspace(-reach, reach, 16).tolist()
    histogram.hist(distances, bins, stacked=True, color=[BLUE, ORANGE], edgecolor="white", label=labels)
    histogram.plot([], [], " ", label=f"{len(runs) - len(crossed)} censored: never crossed")
    histogram.set(xlabel=_DISTANCE, ylabel="runs")
    histogram.yaxis.set_major_locator(MaxNLocator(integer=True))
    headline(histogram, f"(a) Where the likelihoods cross, n = {len(runs)}", runs["caveat"].iloc[0])

    for rows, colour, marker in (plain, BLUE, "o"), (censored, ORANGE, "<"):
        cost.plot(rows["distance"], 100 * rows["excess_error"], marker, color=colour, markersize=4.5)
    cost.set(xlabel=_DISTANCE, ylabel="excess clean test error (%)")
    headline(cost, "(b) What stopping there costs")
    for axes in histogram, cost:
        axes.axvline(0, color=INK, linestyle="--", linewidth=0.9)
    legend_above(figure)
    method = {"exact": "over all other rows", "array": "estimated from the orthogonal array"}
    footnote(figure, f"Test error {method[runs['test_method'].iloc[0]]}, at every snapshot.")
    return figure
