"""The figures that are grids of information planes.

A row is a point of a `series`. Its `kind` is measured (a mean), end (one run's last point), chain, steps
(of the chain), peak, ideal or bound. `row` and `column` place its panel, and `across` names the column on
that panel's horizontal axis.
"""

from collections.abc import Iterator, Mapping, Sequence
from string import ascii_lowercase
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from infocurve.plane.chain import chain_coordinates, chain_peak, chain_time
from infocurve.plane.coordinates import AXES, fano_bound, small_sample_warning
from infocurve.plane.panels import HEIGHT, draw_bound, draw_chain, draw_trajectory, frame
from infocurve.plotting.style import GREY, INK, footnote, headline, legend_above, series_style, styled
from infocurve.studies.aggregates import Aggregates, kept_runs, mean_curve

_BOTH = ("h_pred", "error")
_ACTIVATIONS = {"tanh": "tanh", "sigmoid": "sigmoid", "relu": "ReLU"}

Settings = Mapping[str, Any]


def figure_2(aggregates: Aggregates) -> pd.DataFrame:
    members = aggregates.family("cifar100_densenet")
    return _both_planes(_by_noise(aggregates, members, "DenseNet-BC, CIFAR-100", chain=False))


def figure_3(aggregates: Aggregates) -> pd.DataFrame:
    return _beside_the_chain(aggregates, "h_pred")


def figure_4(aggregates: Aggregates) -> pd.DataFrame:
    return _beside_the_chain(aggregates, "error")


def figure_5(aggregates: Aggregates) -> pd.DataFrame:
    wide = [settings for size in (200, 400, 1000) for settings in aggregates.family(f"spirals_wide_{size}")]
    overfit = _by_noise(aggregates, wide, "Overfitting: 100 units, few examples")
    panels = [_by_penalty(aggregates, aggregates.family("spirals_l1")), overfit]
    return pd.concat([_both_planes(panel, row) for row, panel in enumerate(panels)], ignore_index=True)


def figure_7(aggregates: Aggregates) -> pd.DataFrame:
    panels = []
    for row, (data, title) in enumerate([("spirals", "Spirals"), ("mnist", "MNIST")]):
        for column, (activation, name) in enumerate(_ACTIVATIONS.items()):
            members = aggregates.family(f"{data}_{activation}")
            panel = _by_noise(aggregates, members, f"{title}, {name}", levels=1)
            panels.append(_place(panel, row, column, "h_pred"))
    return pd.concat(panels, ignore_index=True)


def figure_8(aggregates: Aggregates) -> pd.DataFrame:
    return _both_planes(_by_noise(aggregates, aggregates.family("cifar10_densenet"), "DenseNet, CIFAR-10"))


def own_figure(aggregates: Aggregates) -> pd.DataFrame:
    settings = aggregates.first()
    few = small_sample_warning(settings["test_size"], int(settings["classes"]))
    settings["caveat"] = "; ".join(filter(None, [settings["caveat"], few]))
    return _both_planes(_by_noise(aggregates, [settings], settings["experiment"]))


def _beside_the_chain(aggregates: Aggregates, across: str) -> pd.DataFrame:
    spirals, mnist = aggregates.family("spirals_tanh"), aggregates.family("mnist_relu")
    classes = int(mnist[0]["classes"])
    levels = sorted(aggregates.of("trajectories", mnist[0])["noise"].unique())
    panels = [
        _by_noise(aggregates, spirals, "Spirals, FCNN, tanh"),
        _by_noise(aggregates, mnist, "MNIST, LeNet-5, ReLU"),
        _panel(
            list(_chain_steps(classes, levels, aggregates.alpha)),
            f"α-chain, α = {aggregates.alpha:g}",
            classes,
        ),
    ]
    return pd.concat([_place(panel, 0, i, across) for i, panel in enumerate(panels)], ignore_index=True)


def _by_noise(
    aggregates: Aggregates,
    members: Sequence[Settings],
    title: str,
    chain: bool = True,
    levels: int | None = None,
) -> pd.DataFrame:
    """A series for each noise level of each experiment, or for the lowest `levels` of them."""
    groups = [
        (s, *group)
        for s in members
        for group in list(aggregates.of("trajectories", s).groupby("noise"))[:levels]
    ]
    series = []
    for style, (settings, noise, rows) in enumerate(groups):
        kept, count = kept_runs(rows)
        size = f", N = {settings['train_size']:,}" if len(members) > 1 else ""
        series.append(_measured(kept, f"p = {noise:g}{size} ({count})", style))
        series += _references(settings, rows, style, chain)
    return _panel(series, title, int(members[0]["classes"]), members[0]["caveat"])


def _by_penalty(aggregates: Aggregates, members: Sequence[Settings]) -> pd.DataFrame:
    """A series for each λ. Runs that collapsed to one class are counted apart, unless all did."""
    series = []
    for style, settings in enumerate(members):
        rows = aggregates.of("trajectories", settings)
        rows = rows[rows["noise"] == rows["noise"].min()]
        alive, total = rows[~rows["collapsed"]], rows["run"].nunique()
        count = f"{alive['run'].nunique()}/{total} runs" if len(alive) else f"all {total} collapsed"
        series.append(_measured(alive if len(alive) else rows, f"λ = {settings['l1']:g} ({count})", style))
    series += _references(members[-1], rows, -1, chain=True)
    title = "Underfitting: ℓ1 penalty, collapsed runs left out"
    return _panel(series, title, int(members[0]["classes"]), members[0]["caveat"])


def _measured(rows: pd.DataFrame, name: str, style: int) -> pd.DataFrame:
    keys = {"experiment": rows["experiment"].iloc[0], "noise": rows["noise"].iloc[0]}
    mean = mean_curve(rows, AXES).assign(kind="measured")
    ends = rows.loc[rows["step"] == rows["step"].max(), ["run", "step", *AXES]].assign(kind="end")
    return pd.concat([mean, ends]).assign(**keys, series=name, style=style)


def _references(settings: Settings, rows: pd.DataFrame, style: int, chain: bool) -> list[pd.DataFrame]:
    """The end point of a perfect classifier, and the chain that leads there."""
    classes, noise, balance = (
        int(settings["classes"]),
        float(rows["noise"].iloc[0]),
        settings["class_balance"],
    )
    times = {"ideal": [1.0], **({"chain": np.linspace(0, 1, 101).tolist()} if chain else {})}
    return [
        _chain(t, classes, noise, balance).assign(kind=kind, series=kind, style=style)
        for kind, t in times.items()
    ]


def _chain_steps(classes: int, levels: Sequence[float], alpha: float) -> Iterator[pd.DataFrame]:
    steps = np.arange(min(1_000, np.ceil(np.log(1e-4) / np.log(alpha))))
    for style, noise in enumerate(levels):
        points = _chain(chain_time(steps, alpha), classes, noise).assign(step=steps)
        yield points.assign(kind="steps", series=f"p = {noise:g} (K = {classes})", style=style)
        yield _chain([chain_peak(classes, noise)], classes, noise).assign(
            kind="peak", series="peak", style=style
        )


def _chain(t: Any, classes: int, noise: float, balance: Any = None) -> pd.DataFrame:
    # A time at a time: each is a table of K × K.
    points = [chain_coordinates(each, classes, noise, balance) for each in t]
    return pd.DataFrame(points, columns=AXES, dtype=float).assign(noise=noise)


def _panel(series: list[pd.DataFrame], title: str, classes: int, caveat: str = "") -> pd.DataFrame:
    return pd.concat(series, ignore_index=True).assign(title=title, classes=classes, caveat=caveat)


def _both_planes(panel: pd.DataFrame, row: int = 0) -> pd.DataFrame:
    return pd.concat([_place(panel, row, i, across) for i, across in enumerate(_BOTH)], ignore_index=True)


def _place(panel: pd.DataFrame, row: int, column: int, across: str) -> pd.DataFrame:
    """Put a panel in the grid, under the bound that belongs to its plane."""
    classes = int(panel["classes"].iloc[0])
    if across == "error":
        error = np.linspace(0, max(1 - 1 / classes, panel["error"].max()), 200)
        bound = {"error": error, "h_pred_given_label": fano_bound(error, classes), "series": "Fano's bound"}
    else:  # H(ŷ|y) ≤ H(ŷ) ≤ ln K
        corners = np.log(classes) * np.array([[0, 1, 1], [0, 1, 0]])
        bound = {"h_pred": corners[0], "h_pred_given_label": corners[1], "series": "maximum entropy"}
    shared = panel[["title", "classes", "caveat"]].iloc[0].to_dict()
    placed = pd.concat(
        [panel, pd.DataFrame(bound | shared).assign(kind="bound", style=-1)], ignore_index=True
    )
    return placed.assign(row=row, column=column, across=across)


@styled()
def draw_planes(table: pd.DataFrame) -> Figure:
    rows, columns = table["row"].max() + 1, table["column"].max() + 1
    # A row that shows one set of runs in both planes lists them once, at its side.
    paired = table["across"].nunique() > 1
    figure = Figure(figsize=(9.6, 3.4 * rows + (0.4 if paired else 1)))
    grid = figure.subplots(rows, columns, squeeze=False)
    for index, (_, panel) in enumerate(table.groupby(["row", "column"])):
        letter = ascii_lowercase[index % 26] * (1 + index // 26)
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
