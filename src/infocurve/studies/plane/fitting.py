"""P8 and P9: where underfit and overfit runs stand against Fano's bound."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from infocurve.studies.bootstrap import Draws, means, rank_correlation, resample, undefined
from infocurve.studies.plane.noise import gap_over_floor
from infocurve.studies.results import ClassifierRuns, Results, Runs
from infocurve.studies.verdicts import Finding, above, against, below, claim

UNPENALISED, UNDERFIT = "spirals_tanh", "spirals_l1_noisy"
ERROR_BIN = 0.025
# Below this clean error a run has converged: it neither underfits nor overfits.
WELL_FIT = 0.05


@claim(
    "P8",
    "Underfitting leaves the bound",
    "the final gap grows with the ℓ1 penalty λ, among the runs that have not collapsed to one class",
    "plane_fig5",
    ("spirals_l1",),
    {"spirals_l1_noisy": "noisy labels"},
)
def underfitting_leaves_bound(results: Results, family: str) -> Iterator[Finding]:
    everything = results.classifiers(family)
    if not everything:
        return
    noise = everything[0].noise
    sweep = [runs.uncollapsed for runs in everything if runs.noise == noise]
    caveat = sweep[0].setting["caveat"]
    on = Runs({"experiment": family, "caveat": caveat})

    gaps = pd.DataFrame({runs.setting["l1"]: runs.final.fano_gap for runs in sweep}).sort_index()
    correlation = resample(
        lambda picked: rank_correlation(np.tile(gaps.columns, len(gaps)), picked.reshape(len(picked), -1)),
        gaps,
    )
    yield Finding("Rank correlation of λ and the final gap", on, correlation.estimate(), above(0))

    ends = pd.concat(runs.final.reset_index() for runs in sweep)
    for plain in results.classifiers(UNPENALISED, noise):
        passing = against("unpenalised runs, in passing", *_at_same_error(ends, plain.points, "fano_gap"))
        yield Finding("Gap at the same error (nats)", on, holds=above(0), decisive=False, **passing)


@claim(
    "P9",
    "Overfitting stays on the bound",
    "at one p and error, overfit runs have a smaller gap than underfit ones, against clean labels too",
    "plane_fig5",
    ("spirals_wide_400",),
    {"spirals_wide_200": "200 points", "spirals_wide_1000": "1,000 points"},
)
def overfitting_stays_on_bound(results: Results, family: str) -> Iterator[Finding]:
    for runs in results.classifiers(family):
        sweep = [each.uncollapsed for each in results.classifiers(UNDERFIT, runs.noise)]
        if sweep:
            # ℓ1 is a cliff: runs end far above or below an overfit one's error, and meet it only in passing.
            penalised = pd.concat(each.points for each in sweep)
            for column, labels in (("fano_gap", "noisy"), ("fano_gap_clean", "clean")):
                pair = _at_same_error(_past_best(runs), penalised, column)
                measure = f"Gap at the same error, against {labels} labels (nats)"
                yield Finding(measure, runs, holds=below(0), **against("penalised runs, in passing", *pair))
            late = _at_same_error(
                _past_best(runs), penalised[penalised.step >= penalised.step.max() / 2], "fano_gap"
            )
            settled = against("penalised runs, in the second half of training", *late)
            yield Finding("Gap at the same error (nats)", runs, holds=below(0), decisive=False, **settled)
            ends = pd.concat(each.final for each in sweep)
            stuck = means(ends.fano_gap[ends.error_clean > WELL_FIT].groupby("run").mean())
            unmatched = against("runs that end underfit, at any error", means(runs.final.fano_gap), stuck)
            yield Finding("Final gap (nats)", runs, holds=below(0), decisive=False, **unmatched)

        errors = runs.curves("error_clean")
        rise = means(errors.iloc[:, -1] - errors.min(axis=1)).estimate()
        yield Finding("Final ε̃ above the run's least", runs, rise, decisive=False)
        memorised = against("the true labelling, p", means(runs.final.train_error), runs.noise)
        yield Finding("Final training error", runs, decisive=False, **memorised)
        yield Finding(
            "Final Fano gap (nats)", runs, holds=below(0.05), decisive=False, **gap_over_floor(runs)
        )


def _past_best(runs: ClassifierRuns) -> pd.DataFrame:
    best = runs.curves("error_clean").idxmin(axis=1)
    return runs.points[runs.points.step > runs.points.run.map(best)]


def _at_same_error(points: pd.DataFrame, controls: pd.DataFrame, column: str) -> tuple[Draws, Draws]:
    """A column's mean over `points`, and over `controls` reweighted to the same clean errors.

    Only errors that both reach count, and only the runs that reach them.
    """
    groups = [
        group[group.error_clean > WELL_FIT].assign(bin=lambda rows: rows.error_clean // ERROR_BIN)
        for group in (points, controls)
    ]
    shared = np.intersect1d(groups[0].bin, groups[1].bin)
    if not shared.size:
        return undefined(), undefined()
    (total, count), (control_total, control_count) = (
        [means(binned.agg(how).unstack(fill_value=0)) for how in ("sum", "count")]
        for binned in (group[group.bin.isin(shared)].groupby(["run", "bin"])[column] for group in groups)
    )
    weight = count.values * (control_count.values > 0)
    with np.errstate(invalid="ignore"):
        own, control = (
            np.nansum(weight * sums.values / counts.values, -1) / weight.sum(-1)
            for sums, counts in ((total, count), (control_total, control_count))
        )
    return Draws(own, count.runs), Draws(control, control_count.runs)
