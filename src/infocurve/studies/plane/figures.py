"""The figures that are grids of information planes.

A row is a point of a `series`. Its `kind` is measured (a mean), end (one run's last point), chain, steps
(of the chain), peak, ideal or bound. `row` and `column` place its panel, and `across` names the column on
that panel's horizontal axis.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from infocurve.plane.chain import chain_coordinates, chain_peak, chain_time
from infocurve.plane.coordinates import AXES, fano_bound, small_sample_warning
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
