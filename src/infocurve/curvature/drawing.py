"""Eigenvalues and sub-manifold entropy along training, for the pipeline's logs and the tracker's alike."""

import math
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, NullFormatter

from infocurve.errors import InputError
from infocurve.plotting.fonts import legible
from infocurve.plotting.style import COLOURS, GREY, INK, footnote, series_style, styled
from infocurve.schedule import thin

MOST_CELLS = 24
_ACROSS = 4
_MOST_STEPS = 400


@styled()
def draw_spectra(eigenvalues: pd.DataFrame) -> Figure:
    """A cell for each experiment and noise level: its top eigenvalues, over its entropy."""
    levels = _noise_levels(eigenvalues)
    cells = eigenvalues.groupby(["experiment", levels], dropna=False, observed=True)
    if not 1 <= cells.ngroups <= MOST_CELLS:
        raise InputError(
            f"a figure holds 1 to {MOST_CELLS} pairs of experiment and noise level, not {cells.ngroups}. "
            "Draw a part of the log at a time."
        )
    # Further ranks are logged only while they are above the entropy's threshold.
    deepest = eigenvalues.groupby(["experiment", "noise", "run", "step"], dropna=False)["rank"].transform(
        "max"
    )
    ranks = range(1, min(int(deepest.min()), len(COLOURS)) + 1)
    rows = math.ceil(cells.ngroups / _ACROSS)
    columns = math.ceil(cells.ngroups / rows)
    figure = Figure(figsize=(2.6 * columns + 2.4, 3.9 * rows))
    grid = figure.add_gridspec(2 * rows, columns, height_ratios=[2, 1] * rows)
    for index, ((experiment, noise), cell) in enumerate(cells):
        row, column = divmod(index, columns)
        upper = figure.add_subplot(grid[2 * row, column])
        lower = figure.add_subplot(grid[2 * row + 1, column], sharex=upper)
        _draw_values(upper, cell[cell["rank"].isin(ranks)])
        _draw_entropy(lower, cell[cell["rank"] == 1])
        _name(upper, str(experiment), noise if levels.any() else math.nan, cell["run"].nunique())
        if column == 0:
            upper.set_ylabel("eigenvalue")
            lower.set_ylabel("sub-manifold\nentropy (nats)")
    keys = [Line2D([], [], label=rf"$\lambda_{rank}$", **series_style(rank - 1)) for rank in ranks]
    figure.legend(handles=keys, loc="outside right upper")
    if notes := _notes(eigenvalues, cells["run"].nunique().max()):
        footnote(figure, notes)
    return figure


def _notes(eigenvalues: pd.DataFrame, runs: int) -> str:
    notes = ["Lines are medians over runs; bands hold the middle 80%."] if runs > 1 else []
    if eigenvalues["submanifold_entropy"].isna().nunique() > 1:
        notes.append("There is no entropy where no eigenvalue is above the threshold, or the solver failed.")
    return " ".join(notes)


def _noise_levels(eigenvalues: pd.DataFrame) -> pd.Series:
    """NaN where every run of an experiment draws its own noise, as teachers do, so that they are pooled."""
    runs = eigenvalues[["experiment", "noise", "run"]].drop_duplicates().groupby("experiment", observed=True)
    drawn = [name for name, run in runs if 1 < len(run) == run["noise"].nunique() == run["run"].nunique()]
    return eigenvalues["noise"].mask(eigenvalues["experiment"].isin(drawn))


def _name(axes: Axes, experiment: str, noise: Any, runs: int) -> None:
    (name,), families = legible([experiment])
    details = [] if pd.isna(noise) else [f"noise {noise:g}"]
    if runs > 1:
        details.append(f"{runs} runs")
    axes.set_title(f"{name}\n{', '.join(details)}".strip(), family=families)


def _draw_values(axes: Axes, cell: pd.DataFrame) -> None:
    for rank in cell["rank"].unique():
        _draw_runs(axes, cell[cell["rank"] == rank], "value", **series_style(rank - 1))
    values = cell["value"].dropna()
    if len(values) and values.min() > 0:
        axes.set_yscale("log")
        if 3 < values.max() / values.min() < 300:
            axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
            axes.yaxis.set_major_formatter("{x:g}")
            axes.yaxis.set_minor_formatter(NullFormatter())
    # A geometric schedule would crowd most of its points against the left edge.
    steps = np.unique(cell["step"])
    if np.median(steps) < steps[-1] / 8:
        axes.set_xscale("symlog", linthresh=1, linscale=0.4)
        axes.set_xlim(steps[0], 1.2 * steps[-1])
    axes.tick_params(labelbottom=False)


def _draw_entropy(axes: Axes, cell: pd.DataFrame) -> None:
    axes.set_xlabel("training step")
    if cell["submanifold_entropy"].notna().any():
        _draw_runs(axes, cell, "submanifold_entropy", color=INK, marker="o")
    else:
        axes.set_yticks([])
        axes.text(0.5, 0.5, "no entropy logged", color=GREY, ha="center", transform=axes.transAxes)


def _draw_runs(axes: Axes, rows: pd.DataFrame, column: str, color: str, marker: str) -> None:
    """Runs may be logged at different steps, so each is interpolated before they are compared."""
    steps = np.array(thin(np.unique(rows["step"]).tolist(), _MOST_STEPS))
    runs = [run for _, run in rows.sort_values("step").groupby("run")]
    curves = pd.DataFrame([np.interp(steps, run["step"], run[column], np.nan, np.nan) for run in runs])
    low, median, high = curves.quantile([0.1, 0.5, 0.9]).to_numpy()
    axes.fill_between(steps, low, high, color=color, alpha=0.18, linewidth=0)
    axes.plot(steps, median, color=color, marker=marker, markevery=math.ceil(len(steps) / 25))
