"""P8 and P9: where underfit and overfit runs stand against Fano's bound."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from infocurve.studies.bootstrap import Draws, means, rank_correlation, resample, undefined
from infocurve.studies.plane.noise import ON_THE_BOUND, gap_over_floor
from infocurve.studies.plane.setting import at_the_end, readings
from infocurve.studies.results import ClassifierRuns, Results, Runs, share_learnt
from infocurve.studies.verdicts import Claim, Finding, above, against, below
from infocurve.studies.worlds import Random, Trial, World, blend, guessing, one_class, sampled

UNPENALISED, WIDE_UNDERFIT = "spirals_tanh", "spirals_wide_l1"
ERROR_BIN = 0.025
# Below this clean error a run has converged: it neither underfits nor overfits.
WELL_FIT = 0.05


def _penalised(trial: Trial, family: str, start: NDArray, random: Random) -> list[ClassifierRuns]:
    """The mean clean error grows evenly over the penalties, and runs differ from it as the real ones do."""
    sweep = sorted(trial.real.classifiers(family), key=lambda runs: runs.setting["l1"])
    made = []
    for mean, real in zip(np.linspace(0, 1 / 3, len(sweep)), sweep, strict=True):
        ends = trial.redrawn_classifiers(at_the_end(real))
        errors = ends.values("error_clean") + mean - np.nan_to_num(real.uncollapsed.final.error_clean.mean())
        made.append(sampled(ends, blend(share_learnt(errors, real.classes), start), random))
    return made


def _classes(trial: Trial, family: str) -> int:
    return max((runs.classes for runs in trial.real.classifiers(family)), default=2)


@partial(World, description="errors that grow with λ from none to a third, and all go to one class")
def uneven_underfit(trial: Trial, family: str, random: Random) -> list[ClassifierRuns]:
    return _penalised(trial, family, one_class(_classes(trial, family)), random)


@partial(World, description="the same errors, evenly spread, so that every run stays on the bound")
def even_underfit(trial: Trial, family: str, random: Random) -> list[ClassifierRuns]:
    return _penalised(trial, family, guessing(_classes(trial, family)), random)


def _beside_unpenalised(results: Results, family: str) -> Iterator[Finding]:
    sweep = _sweep(results, family)
    for plain in results.classifiers(UNPENALISED, sweep[0].noise) if sweep else ():
        ends = pd.concat(runs.final.reset_index() for runs in sweep)
        passing = against("unpenalised runs, in passing", *_at_same_error(ends, plain.points, "fano_gap"))
        yield Finding("Gap at the same error (nats)", _whole(results, family), holds=above(0), **passing)


@partial(
    Claim,
    name="P8",
    statement="Underfitting leaves the bound",
    gist="underfit networks err unevenly",
    paper_says="The more a penalty on the weights holds a network back, the further from Fano's bound it"
    " ends.",
    holds_when="the final gap to the bound, where it passes 0.05 nats, grows with the ℓ1 penalty λ, among"
    " the runs that have not collapsed to one class",
    hinges_on="The penalty is a cliff: a run is either solved or stuck, and λ only changes how many are"
    " which.",
    figure="plane_fig5",
    families=("spirals_l1",),
    truth=uneven_underfit,
    placebos=(even_underfit,),
    readings=readings(spirals_l1="spirals_l1"),
    variants={"spirals_l1_noisy": "noisy labels"},
    beside=_beside_unpenalised,
)
def underfitting_leaves_bound(results: Results, family: str) -> Iterator[Finding]:
    if not (sweep := _sweep(results, family)):
        return
    gaps = pd.DataFrame({runs.setting["l1"]: runs.final.fano_gap for runs in sweep}).sort_index()
    # On the bound, sampling alone gives more errors a larger gap, which ranks would take for a trend.
    gaps = gaps.mask(gaps < ON_THE_BOUND, 0)
    correlation = resample(
        lambda picked: rank_correlation(np.tile(gaps.columns, len(gaps)), picked.reshape(len(picked), -1)),
        gaps,
    )
    measure = "Rank correlation of λ and the final gap"
    yield Finding(measure, _whole(results, family), correlation.estimate(), above(0))


def _sweep(results: Results, family: str) -> list[ClassifierRuns]:
    everything = results.classifiers(family)
    return [runs.uncollapsed for runs in everything if runs.noise == everything[0].noise]


def _whole(results: Results, family: str) -> Runs:
    setting = results.classifiers(family)[0].setting
    return Runs({"experiment": setting["family"], "caveat": setting["caveat"]})


@partial(World, description="the real runs' training and test errors, with the test errors evenly spread")
def even_overfit(trial: Trial, family: str, random: Random) -> list[ClassifierRuns]:
    return [
        sampled(
            runs,
            blend(share_learnt(runs.values("error_clean"), runs.classes), guessing(runs.classes)),
            random,
        )
        for runs in map(trial.redrawn_classifiers, trial.real.classifiers(family))
    ]


@partial(World, description="the same errors, made by mistaking one class for another")
def uneven_overfit(trial: Trial, family: str, random: Random) -> list[ClassifierRuns]:
    def lopsided(runs: ClassifierRuns) -> ClassifierRuns:
        lost = np.eye(runs.classes)[[0, 0, *range(2, runs.classes)]]
        return sampled(runs, blend((1 - runs.classes * runs.values("error_clean")).clip(0), lost), random)

    return [lopsided(trial.redrawn_classifiers(runs)) for runs in trial.real.classifiers(family)]


@partial(World, description="runs on the bound that never fit their wrong labels, and so have not overfitted")
def not_yet_overfit(trial: Trial, family: str, _: Random) -> list[ClassifierRuns]:
    return [
        runs.with_values(train_error=runs.values("train_error").clip(runs.noise))
        for runs in trial.runs(even_overfit, family)
    ]


def _overfitting_controls(results: Results, family: str) -> Iterator[Finding]:
    for runs in results.classifiers(family):
        gaps, errors = runs.curves("fano_gap"), runs.curves("error_clean")
        overfit = gaps.where(memorising(runs)).mean(axis=1).dropna()
        yield Finding("Share of runs that memorise", runs, means(memorising(runs).any(axis=1)).estimate())
        rise = means(errors.iloc[:, -1] - errors.min(axis=1)).estimate()
        yield Finding("Final ε̃ above the run's least", runs, rise)

        # Errors as low as the overfit ones, met on the way down.
        early = gaps.where(~past_best(runs) & errors.le(errors.iloc[:, -1], axis=0)).mean(axis=1)
        pair = pd.DataFrame({"after": overfit, "before": early}).dropna()
        before = against("the same runs before their best step", means(pair.after), means(pair.before))
        yield Finding("Gap while memorising (nats)", runs, holds=below(0), **before)
        if sweep := [each.uncollapsed for each in results.classifiers(WIDE_UNDERFIT, runs.noise)]:
            ends = pd.concat(each.final for each in sweep)
            stuck = means(ends.fano_gap[ends.error_clean > WELL_FIT].groupby("run").mean())
            underfit = against("the same network, underfit by an ℓ1 penalty", means(overfit), stuck)
            yield Finding("Gap when overfit (nats)", runs, holds=below(0), **underfit)


@partial(
    Claim,
    name="P9",
    statement="Overfitting stays on the bound",
    gist="overfit networks err evenly",
    paper_says="A network that memorises wrong labels gets worse, but slides along Fano's bound as it does.",
    holds_when="in runs that memorise noise, the gap to the bound after the best step is within 0.05 nats of"
    " what sampling alone gives",
    hinges_on="The same wide network is near the bound before it overfits too, so that is no sign of"
    " overfitting.",
    figure="plane_fig5",
    families=("spirals_wide_200",),
    truth=even_overfit,
    placebos=(uneven_overfit, not_yet_overfit),
    readings=readings(spirals_wide_200="spirals_wide"),
    variants={"spirals_wide_400": "400 points", "spirals_wide_1000": "1,000 points"},
    beside=_overfitting_controls,
)
def overfitting_stays_on_bound(results: Results, family: str) -> Iterator[Finding]:
    for runs in results.classifiers(family):
        gaps = runs.curves("fano_gap").where(memorising(runs)).mean(axis=1)
        measure = "Fano gap while memorising (nats)"
        yield Finding(measure, runs, holds=below(ON_THE_BOUND), **gap_over_floor(runs, gaps))


def past_best(runs: ClassifierRuns) -> pd.DataFrame:
    errors = runs.curves("error_clean")
    return pd.DataFrame(runs.steps > errors.idxmin(axis=1).to_numpy()[:, None], errors.index, errors.columns)


def memorising(runs: ClassifierRuns) -> pd.DataFrame:
    """Where a run is past its best step, with under half the true labelling's training error."""
    return past_best(runs) & (runs.curves("train_error") < runs.noise / 2)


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
