"""C2 and C3: what noise does to the eigenvalues, against a clean continuation from the same weights."""

from collections.abc import Iterator

import pandas as pd
from matplotlib.figure import Figure

from infocurve.errors import InputError
from infocurve.plotting.style import BLUE, GREY, INK, RED, footnote, headline, legend_above, styled
from infocurve.studies.aggregates import Aggregates, median_curve
from infocurve.studies.bootstrap import means
from infocurve.studies.curvature.crossing import DEVIATION
from infocurve.studies.results import Results, StudentRuns
from infocurve.studies.verdicts import Control, Finding, Threshold, against, below, claim

INJECTION_VARIANTS = {
    "injection_fisher": "the Fisher matrix",
    "injection_magnitude": "λ ordered by magnitude",
    "injection_sum": "0.4 as a sum of squares",
    "injection_deviation": DEVIATION,
}
DELAYS = {0: "at the switch", 50: "50 steps later", 200: "200 steps later"}
LOWER = [2, 3, 4, 5]
# A snapshot may stand in for a step this far away.
NEAR = 25
# The solver's own tolerance is no change.
DECIMALS = 4


@claim(
    "C2",
    "Noise leaves λ₁ alone",
    "λ₁ is within 5% of the clean continuation's at the switch, and 50 and 200 steps later",
    "curvature_fig2",
    ("injection_baseline",),
    INJECTION_VARIANTS,
)
def first_eigenvalue_ignores_noise(results: Results, family: str) -> Iterator[Finding]:
    for noisy, clean in _arms(results, family):
        for delay, when in DELAYS.items():
            pairs = _pairs(noisy, clean, delay, [1])
            pairs = pairs.assign(change=pairs.change.abs())
            yield _finding(f"Absolute relative change of λ₁, {when}", noisy, pairs, below(0.05))
        # λ₁ could seem untouched just by being much the largest.
        first, lower = (means(_pairs(noisy, clean, 0, ranks).moved) for ranks in ([1], LOWER))
        measure = "Absolute change of λ₁ in its own units, at the switch"
        yield Finding(measure, noisy, holds=below(0), decisive=False, **against("λ₂…λ₅", first, lower))


@claim(
    "C3",
    "Noise makes the lower λ drop",
    "at the switch, λ₂…λ₅ are on average below the clean continuation's",
    "curvature_fig2",
    ("injection_baseline",),
    INJECTION_VARIANTS,
)
def lower_eigenvalues_drop(results: Results, family: str) -> Iterator[Finding]:
    for noisy, clean in _arms(results, family):
        for delay, when in DELAYS.items():
            pairs = _pairs(noisy, clean, delay, LOWER)
            yield _finding(f"Relative change of λ₂…λ₅, {when}", noisy, pairs, below(0), decisive=not delay)
        for rank, name in zip(LOWER, "₂₃₄₅", strict=True):
            pairs = _pairs(noisy, clean, 0, [rank])
            yield _finding(
                f"Relative change of λ{name}, at the switch", noisy, pairs, below(0), decisive=False
            )


def _arms(results: Results, family: str) -> Iterator[tuple[StudentRuns, StudentRuns]]:
    arms = results.students(family)
    noisy, clean = ([runs for runs in arms if runs.setting["switch_to"] == to] for to in ("noisy", "clean"))
    return zip(noisy, clean, strict=False)


def _pairs(noisy: StudentRuns, clean: StudentRuns, delay: int, ranks: list[int]) -> pd.DataFrame:
    """For each run that switched: both arms' values, and the relative and absolute change, over the ranks."""
    both = noisy.eigenvalues.merge(clean.eigenvalues, on=["run", "step", "rank"], suffixes=("", "_clean"))
    since = both.step - both.run.map(noisy.outcomes.switch_step.astype(float))
    both = both.assign(miss=(since - delay).abs())[(since >= 0) & both["rank"].isin(ranks)]
    both = both[(both.miss == both.groupby("run").miss.transform("min")) & (both.miss <= NEAR)]
    change = ((both.value - both.value_clean) / both.value_clean.abs()).round(DECIMALS)
    both = both.assign(change=change, moved=(change * both.value_clean).abs())
    return both.groupby("run")[["value", "value_clean", "change", "moved"]].mean().dropna()


def _finding(
    measure: str, on: StudentRuns, pairs: pd.DataFrame, holds: Threshold, decisive: bool = True
) -> Finding:
    control = Control("from the clean continuation's", pairs.value.mean(), pairs.value_clean.mean())
    return Finding(measure, on, means(pairs.change).estimate(), holds, control, decisive)


_RANKS = [1, 3, 5]
_OFFSETS = (-50, 200)


def figure_2(aggregates: Aggregates) -> pd.DataFrame:
    """Medians over the runs that switched, by the steps since their switch."""
    series = []
    for settings in aggregates.family("injection"):
        runs = aggregates.of("runs", settings)
        rows = aggregates.of("eigenvalues", settings).merge(runs[["run", "switch_step"]].dropna(), on="run")
        rows = rows.assign(offset=rows["step"] - rows["switch_step"])
        rows = rows[rows["offset"].between(*_OFFSETS)]
        shared = {
            "targets": settings["switch_to"],
            "total": len(runs),
            "stability_limit": 2 / settings["rate"],
        }
        for rank in _RANKS:
            curve = median_curve(rows[rows["rank"] == rank], "offset")
            series.append(curve.assign(**shared, rank=rank, caveat=settings["caveat"]))
    return pd.concat(series, ignore_index=True)


_ARMS = {"noisy": (RED, "-", "noise added"), "clean": (BLUE, "--", "clean continuation")}


@styled()
def draw_injection(table: pd.DataFrame) -> Figure:
    if table.empty:
        raise InputError("no run of `injection` reached its switch. Raise training.steps or switch.below.")
    figure, panels = Figure(figsize=(9.6, 3.3)), table.groupby("rank")
    grid = figure.subplots(1, panels.ngroups, squeeze=False)[0]
    for axes, (rank, panel) in zip(grid, panels, strict=True):
        for targets, curve in panel.groupby("targets"):
            colour, line, label = _ARMS[str(targets)]
            axes.plot(curve["offset"], curve["value"], line, color=colour, label=label)
            axes.fill_between(
                curve["offset"], curve["value_low"], curve["value_high"], color=colour, alpha=0.15, lw=0
            )
        axes.axvline(0, color=INK, linestyle=":", linewidth=0.9, label="the switch")
        axes.set(
            xlabel="steps since the switch", ylabel=f"$\\lambda_{{{rank}}}$ of the training loss's Hessian"
        )
        headline(axes, f"Principal curvature {rank}", panel["caveat"].iloc[0])
    grid[0].axhline(
        table["stability_limit"].iloc[0], color=GREY, linestyle="-.", linewidth=0.9, label="2 / rate"
    )
    legend_above(figure)
    runs = f"{table['runs'].max()}/{table['total'].iloc[0]} runs"
    footnote(figure, f"Medians over the {runs} that reached the switch; bands hold the middle half.")
    return figure
