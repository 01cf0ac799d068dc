"""C1: is the step at which the student's likelihood meets the teacher's a good one to stop at?"""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from infocurve.plotting.style import BLUE, INK, ORANGE, footnote, headline, legend_above, styled
from infocurve.studies.aggregates import Aggregates
from infocurve.studies.bootstrap import means, medians
from infocurve.studies.choices import at_steps, best_fixed_step, relative_excess
from infocurve.studies.results import Results
from infocurve.studies.verdicts import Finding, against, below, claim

DEVIATION = "spreads as standard deviations"
STUDENT_VARIANTS = {
    "teacher_deviation": DEVIATION,
    "teacher_init": "PyTorch's init",
    "teacher_rate": "another rate",
}
FIXED = "the best fixed step, chosen on the other runs"


@claim(
    "C1",
    "The likelihoods cross at the test minimum",
    "stopping at the crossing costs less clean test error than stopping at the best fixed step",
    "curvature_fig1",
    ("teacher_many",),
    {"teacher_student": "Figure 1's runs"} | STUDENT_VARIANTS,
)
def crossing_is_at_minimum(results: Results, family: str) -> Iterator[Finding]:
    for runs in results.students(family):
        excess = relative_excess(runs.curves("test_mse_clean"), runs.least_error)
        outcomes = runs.outcomes.loc[excess.index]
        crossing, fixed = outcomes.excess_error, at_steps(excess, best_fixed_step(excess))

        mean = against(FIXED, means(crossing), means(fixed))
        yield Finding("Mean relative excess error at the crossing", runs, holds=below(0), **mean)
        median = against(FIXED, medians(crossing), medians(fixed))
        measure = "Median relative excess error at the crossing"
        yield Finding(measure, runs, holds=below(0), decisive=False, **median)

        lead = (outcomes.crossing_step - outcomes.test_min_step)[~outcomes.censored].astype(float)
        for measure, draws in (
            ("Crossing step − test-minimum step, median of uncensored runs", medians(lead)),
            ("Steps between the two, median of uncensored runs", medians(lead.abs())),
            ("Share of runs that are censored", means(runs.outcomes.censored)),
        ):
            yield Finding(measure, runs, draws.estimate(), decisive=False)


def figure_1(aggregates: Aggregates) -> pd.DataFrame:
    """A row for each run. One that never crossed has no `distance`."""
    settings = aggregates.family("teacher_student")[0]
    runs = aggregates.of("runs", settings)
    return runs.assign(distance=runs["crossing_step"] - runs["test_min_step"], caveat=settings["caveat"])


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
