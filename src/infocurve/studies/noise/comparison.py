"""A sweep's members side by side: how accurate each ends, how much noise it memorised, and by what path."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from textwrap import fill
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from infocurve.plotting.style import (
    GREY,
    footnote,
    headline,
    legend_above,
    literal,
    save,
    series_style,
    styled,
)
from infocurve.storage.atomic import atomic
from infocurve.storage.parquet import write_table
from infocurve.studies.bootstrap import means
from infocurve.studies.choices import at_steps
from infocurve.studies.noise.planes import Condition, conditions, planes
from infocurve.studies.plane.grid import draw_panel
from infocurve.studies.results import read_by_name

MOST_LEVELS, MOST_VARIANTS = 8, 16  # in the figure; the table has all
_ACCURACIES = {
    "accuracy_last": ("last step", {"marker": "o"}),
    "accuracy_validated": ("step that noisy validation picks", {"marker": "s", "mfc": "white"}),
    "accuracy_best": ("best step", {"marker": "^"}),
}


def write_comparison(tables: list[Path], table: Path, csv: Path, drawn: Path, figures: list[Path]) -> None:
    members = list(conditions(read_by_name(tables)))
    estimates, shown = comparison_table(members), comparison_figure(members)
    write_table(estimates, table)
    with atomic(csv) as scratch:
        estimates.to_csv(scratch, index=False)
    write_table(shown, drawn)
    save(draw_comparison(shown), figures)


def outcomes(condition: Condition) -> pd.DataFrame:
    """A row for each seed. Accuracy is on clean test labels. A tie in validation goes to the earlier step."""
    error, validation = (
        condition.points.pivot(index="run", columns="step", values=name)
        for name in ("error_clean", "validation_error")
    )
    has_validation = validation.notna().to_numpy().all()
    wrong = condition.transitions.query("part == 'train' and y_clean != y_true")
    totals = wrong.groupby("run")[["count", "memorised"]].sum().reindex(error.index, fill_value=0)
    return pd.DataFrame(
        {
            "accuracy_last": 1 - error.iloc[:, -1],
            "accuracy_validated": 1 - at_steps(error, validation.idxmin(axis=1))
            if has_validation
            else np.nan,
            "accuracy_best": 1 - error.min(axis=1),
            "memorised_share": totals["memorised"] / totals["count"],
            "memorised": totals["memorised"],
            "wrong_labels": totals["count"],
        }
    )


def by_noise(members: Sequence[Condition]) -> dict[str, list[Condition]]:
    """What is compared: the members under one noise, or all of them if no two share theirs."""
    groups = defaultdict(list)
    for each in members:
        groups[each.noise].append(each)
    return dict(groups) if len(groups) < len(members) else {"each under its own noise": list(members)}


def comparison_table(members: Sequence[Condition]) -> pd.DataFrame:
    return pd.DataFrame(row for group in by_noise(members).values() for row in _against_the_first(group))


def _against_the_first(group: Sequence[Condition]) -> Iterator[dict[str, Any]]:
    baseline = outcomes(group[0])
    for each in group:
        for measure, values in outcomes(each).items():
            # A seed fixes the noise, the first weights and the batches, so differences are paired by it.
            difference = means(values - baseline[measure]).estimate()
            yield {
                "experiment": each.setting["experiment"],
                "noise_kind": each.kind,
                "noise": each.rate,
                "measure": measure,
                **asdict(means(values).estimate()),
                "baseline": group[0].setting["experiment"],
                "difference": difference.value,
                "difference_low": difference.low,
                "difference_high": difference.high,
            }


def comparison_figure(members: Sequence[Condition]) -> pd.DataFrame:
    """The planes' table, whose columns 0 and 1 they fill, and the estimates beside them."""
    groups, parts = by_noise(members), []
    for row, (title, group) in enumerate(list(groups.items())[:MOST_LEVELS]):
        shown = group[:MOST_VARIANTS]
        names = [each.variant if title == each.noise else f"{each.variant}, {each.noise}" for each in shown]
        is_cut = len(group) > len(shown) or len(groups) > MOST_LEVELS
        caveat = "only the sweep's first members and levels are drawn" * is_cut
        parts.append(planes(shown, names, title, caveat, row))
        estimates = pd.DataFrame(_against_the_first(shown))
        style = np.arange(len(shown)).repeat(len(estimates) // len(shown))
        parts.append(estimates.assign(kind="estimate", row=row, style=style, series=np.array(names)[style]))
    return pd.concat(parts, ignore_index=True)


@styled()
def draw_comparison(table: pd.DataFrame) -> Figure:
    rows = table.groupby("row")
    height = max(2.7, 0.42 * (table["style"].max() + 1))
    figure = Figure(figsize=(13, height * rows.ngroups + 0.7))
    grid = figure.subplots(rows.ngroups, 5, squeeze=False, width_ratios=[1, 1, 0.7, 1.15, 1.15])
    for (accuracy, gain, memorised, *both), (_, row) in zip(grid, rows, strict=True):
        estimates, paths = row[row["kind"] == "estimate"], row[row["kind"] != "estimate"]
        for place, (measure, (label, marker)) in enumerate(_ACCURACIES.items(), -1):
            own = estimates[estimates["measure"] == measure].dropna(subset="value")
            _intervals(accuracy, own, ["value", "low", "high"], 0.24 * place, marker)
            columns = ["difference", "difference_low", "difference_high"]
            _intervals(gain, own[own["style"] > 0], columns, 0.24 * place, marker)
            if len(own):
                accuracy.plot([], [], color=GREY, linestyle="none", markersize=5, label=label, **marker)
        own = estimates[estimates["measure"] == "memorised_share"]
        _intervals(memorised, own, ["value", "low", "high"], 0, {"marker": "o"})
        gain.axvline(0, color=GREY, linewidth=0.7)
        names = [fill(literal(name), 26) for name in own["series"]]
        for axes in accuracy, gain, memorised:
            axes.set_yticks(range(len(names)), names if axes is accuracy else [""] * len(names))
            axes.set_ylim(len(names) - 0.5, -0.5)
            axes.xaxis.set_major_formatter(PercentFormatter(1, symbol=""))
        accuracy.set_xlabel("accuracy on clean test labels (%)")
        gain.set_xlabel("gain over the first (points)")
        memorised.set(xlabel="wrong labels memorised (%)", xlim=(-0.05, 1.05))
        headline(accuracy, paths["title"].iloc[0], paths["caveat"].iloc[0], width=40)
        for axes, (_, panel) in zip(both, paths.groupby("column"), strict=True):
            draw_panel(axes, panel.astype({"style": int}))
    legend_above(figure, columns=7)
    footnote(
        figure,
        "Means over the seeds, with 95% intervals; gains are paired by seed. The best step is chosen with the"
        " clean test labels, which nobody has. The planes have the same colours, and arrows for time.",
    )
    return figure


def _intervals(
    axes: Axes, rows: pd.DataFrame, columns: list[str], offset: float, marker: dict[str, str]
) -> None:
    for index, value, low, high in rows[["style", *columns]].itertuples(index=False):
        style: dict[str, Any] = series_style(int(index)) | marker
        axes.plot([low, high], [index + offset] * 2, color=style["color"])
        axes.plot(value, index + offset, markersize=5, **style)
