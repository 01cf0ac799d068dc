"""P1, P2, P7 and P10: how the mean curve of the converged runs rises and falls."""

from collections.abc import Iterator
from functools import cache, partial

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from infocurve.plane.chain import chain_coordinates
from infocurve.studies.bootstrap import Draws, Estimate, means
from infocurve.studies.plane.setting import (
    DENSENETS,
    SPIRALS,
    SPIRALS_READINGS,
    SPIRALS_VARIANTS,
    TABLE_1,
    TABLE_1_READINGS,
    chains,
    converged,
    pace,
)
from infocurve.studies.results import ClassifierRuns, Results
from infocurve.studies.verdicts import Claim, Control, Finding, above, below
from infocurve.studies.worlds import Random, Trial, World, signs

ENTROPY_SLACK, ERROR_SLACK = 0.05, 0.01
_TIMES = np.linspace(0, 1, 501)


@partial(
    World, description="the same chains, whose H(ŷ) falls by 0.1 ln K at halfway, and recovers near the end"
)
def dipping(trial: Trial, family: str, _: Random) -> list[ClassifierRuns]:
    def dip(runs: ClassifierRuns) -> ClassifierRuns:
        t = pace(runs)
        level = chain_coordinates(0.5, runs.classes)["h_pred"] - 2 * ENTROPY_SLACK * np.log(runs.classes)
        return runs.with_values(h_pred=np.where((t > 0.5) & (t < 0.9), level, runs.values("h_pred")))

    return list(map(dip, trial.runs(chains, family)))


def _start_of_entropy(results: Results, family: str) -> Iterator[Finding]:
    for runs in results.classifiers(family):
        curves = runs.kept.curves("h_pred") / np.log(runs.classes)
        yield Finding("H(ŷ) at the start, over ln K", runs, means(curves[0]).estimate())
        fall = _largest_rise(means(-curves))
        yield Finding("Largest fall of H(ŷ) in the mean by step, over ln K", runs, fall, below(ENTROPY_SLACK))


@partial(
    Claim,
    name="P1",
    statement="H(ŷ) rises to ln K",
    gist="predictions spread steadily over the classes",
    paper_says="A network starts by predicting one class, and spreads its predictions ever more evenly.",
    holds_when="at every noise level, the mean curve ends within 0.05 ln K of ln K, and never falls by more",
    hinges_on="A network that starts out guessing evenly has nowhere to rise to, and may first fall.",
    figure="plane_fig3",
    families=SPIRALS,
    truth=chains,
    placebos=(dipping,),
    readings=SPIRALS_READINGS,
    variants=SPIRALS_VARIANTS,
    beside=_start_of_entropy,
)
def entropy_rises(results: Results, family: str) -> Iterator[Finding]:
    for runs in results.classifiers(family):
        yield from _entropy_findings(runs.kept)


def _shaved(runs: ClassifierRuns) -> ClassifierRuns:
    peak = (_chain_scatter(runs) - _exact_scatter(runs.classes, runs.noise)[-1]).clip(0)
    return runs.with_values(h_pred_given_label=runs.values("h_pred_given_label") - peak)


@partial(World, description="the same chains, whose H(ŷ|y) rises to its final value and stays there")
def peakless(trial: Trial, family: str, _: Random) -> list[ClassifierRuns]:
    return list(map(_shaved, trial.runs(chains, family)))


def _peak_by_step(results: Results, family: str) -> Iterator[Finding]:
    for runs in results.classifiers(family):
        curves, chain = (
            runs.kept.curves("h_pred_given_label"),
            np.array(_chain_height(runs.classes, runs.noise)),
        )
        yield _peak_finding("Peak of H(ŷ|y) above both ends, in the mean by step", runs, curves, chain)


@partial(
    Claim,
    name="P2",
    statement="H(ŷ|y) rises, then falls",
    gist="within a class they scatter, then gather",
    paper_says="Within each class, the predictions first scatter and then gather on the right label.",
    holds_when="at every noise level, with the runs aligned by their clean error, the mean curve's peak"
    " stands above both ends by half of what the α-chain's does at the same paces",
    hinges_on="A network that starts out guessing evenly starts at the top, and can only fall.",
    figure="plane_fig3",
    families=SPIRALS,
    truth=chains,
    placebos=(peakless,),
    readings=SPIRALS_READINGS,
    variants=SPIRALS_VARIANTS,
    beside=_peak_by_step,
)
def conditional_entropy_peaks(results: Results, family: str) -> Iterator[Finding]:
    for runs in results.classifiers(family):
        yield _aligned_peak(runs.kept)


@partial(
    World, description="each real run's falling trend in ε̃, with its own wobble about it under a random sign"
)
def improving(trial: Trial, family: str, random: Random) -> list[ClassifierRuns]:
    from scipy.optimize import isotonic_regression

    def detrended(runs: ClassifierRuns) -> ClassifierRuns:
        errors = runs.values("error_clean")
        trend = np.reshape([isotonic_regression(run, increasing=False).x for run in errors], errors.shape)
        return runs.with_values(error_clean=trend + signs(len(errors), random) * (errors - trend))

    return list(map(detrended, converged(trial, family)))


@partial(World, description="the same, where ε̃ climbs by 0.02 over the last three logged steps")
def relapsing(trial: Trial, family: str, _: Random) -> list[ClassifierRuns]:
    def relapsed(runs: ClassifierRuns) -> ClassifierRuns:
        errors = runs.values("error_clean")
        late = errors[:, -4:-3] + 2 * ERROR_SLACK * np.arange(1, 4) / 3
        return runs.with_values(error_clean=np.hstack([errors[:, :-3], late])) if late.shape[1] else runs

    return list(map(relapsed, trial.runs(improving, family)))


def _own_rises(results: Results, family: str) -> Iterator[Finding]:
    for runs in results.classifiers(family):
        errors = runs.kept.curves("error_clean")
        rise = _largest_rise(means(errors))
        yield Finding("Largest rise of the mean ε̃, between single steps", runs, rise, below(ERROR_SLACK))
        own = means((errors - errors.cummin(axis=1)).max(axis=1))
        yield Finding("Largest rise of a run's own ε̃", runs, own.estimate(), below(ERROR_SLACK))


@partial(
    Claim,
    name="P7",
    statement="The clean error ε̃ never rises",
    gist="the true error never rises",
    paper_says="On average over runs, the error against the true labels only ever falls.",
    holds_when="at every noise level, the mean over runs, and over each doubling of the step, never rises"
    " by 0.01",
    hinges_on="Single runs do rise, so the mean is only as smooth as there are runs.",
    figure="plane_fig4",
    families=SPIRALS,
    truth=improving,
    placebos=(relapsing,),
    readings=SPIRALS_READINGS,
    variants=SPIRALS_VARIANTS,
    beside=_own_rises,
)
def clean_error_never_rises(results: Results, family: str) -> Iterator[Finding]:
    for runs in results.classifiers(family):
        # By step: aligned by ε̃ itself, the curve could hardly rise.
        rise = _largest_rise(means(_by_doubling(runs.kept, "error_clean")))
        yield Finding("Largest rise of the mean ε̃", runs, rise, below(ERROR_SLACK))


@partial(World, description="the same chains, without the peak on one of the six networks")
def one_peakless(trial: Trial, family: str, _: Random) -> list[ClassifierRuns]:
    return trial.runs(peakless if family == TABLE_1[0] else chains, family)


@partial(
    Claim,
    name="P10",
    statement="The shape holds for every activation and architecture",
    gist="the curve has one shape for all networks",
    paper_says="The same rise and fall appears with tanh, sigmoid and ReLU units, on spirals and on MNIST.",
    holds_when="P1 and P2 hold without noise, on each of Table 1's six networks",
    hinges_on="It takes converged runs of all six, and the ReLU network on spirals hardly ever converges.",
    figure="plane_fig7",
    families=TABLE_1,
    truth=chains,
    placebos=(one_peakless,),
    readings=TABLE_1_READINGS,
    variants=DENSENETS,
)
def shape_is_universal(results: Results, family: str) -> Iterator[Finding]:
    for runs in results.classifiers(family, noise=0):
        yield from _entropy_findings(runs.kept)
        yield _aligned_peak(runs.kept)


def over_ends(curves: NDArray) -> NDArray[np.float64]:
    """The height of each point of each curve above the higher of its two ends.

    >>> over_ends(np.array([0.0, 3.0, 1.0])).tolist()
    [-1.0, 2.0, 0.0]
    """
    return curves - np.maximum(curves[..., :1], curves[..., -1:])


def _entropy_findings(runs: ClassifierRuns) -> Iterator[Finding]:
    shortfall = means(runs.aligned(1 - runs.values("h_pred") / np.log(runs.classes)))
    at_end = shortfall.map(lambda curves: curves[:, -1])
    yield Finding("Final shortfall of H(ŷ), over ln K", runs, at_end.estimate(), below(ENTROPY_SLACK))
    yield Finding("Largest fall of H(ŷ), over ln K", runs, _largest_rise(shortfall), below(ENTROPY_SLACK))


def _aligned_peak(runs: ClassifierRuns) -> Finding:
    """The chain moves at the runs' own paces, since stopping short of ε̃ = 0 lowers its peak too."""
    chain = means(runs.aligned(_chain_scatter(runs)))
    # Runs that hardly pass the chain's peak must not be excused by it.
    least = _chain_height(runs.classes, runs.noise) / 4
    heights = over_ends(chain.values).max(-1, keepdims=True).clip(least)
    return _peak_finding("Peak of H(ŷ|y) above both ends", runs, runs.aligned("h_pred_given_label"), heights)


def _peak_finding(measure: str, runs: ClassifierRuns, curves: pd.DataFrame, chain: NDArray) -> Finding:
    """`chain` has the height of the chain's peak: one for all resamples, or a row for each."""
    height = means(curves).map(lambda mean: over_ends(mean) / chain).largest()
    control = Control("as a multiple of the α-chain's", height.value * chain.flat[0], chain.flat[0])
    return Finding(measure, runs, height, above(0.5), control)


def _chain_scatter(runs: ClassifierRuns) -> NDArray[np.float64]:
    """H(ŷ|y) of exact chains (runs, steps) at these runs' paces."""
    return np.interp(pace(runs), _TIMES, _exact_scatter(runs.classes, runs.noise))


@cache
def _exact_scatter(classes: int, noise: float) -> NDArray[np.float64]:
    return chain_coordinates(_TIMES, classes, noise)["h_pred_given_label"]


def _chain_height(classes: int, noise: float) -> float:
    return float(over_ends(_exact_scatter(classes, noise)).max())


def _by_doubling(runs: ClassifierRuns, column: str) -> pd.DataFrame:
    """Each run's mean over the steps 0, 1, 2–3, 4–7, …, and then its last value."""
    window = np.frexp(runs.steps)[1]
    window[-1] += 1
    inside = window[:, None] == np.unique(window)
    return pd.DataFrame(runs.values(column) @ (inside / inside.sum(0)), runs.seeds)


def _largest_rise(curves: Draws) -> Estimate:
    """From any step to any later one, so that a slow climb counts in full."""
    earlier, later = np.triu_indices(curves.values.shape[-1])
    return curves.map(lambda values: values[:, later] - values[:, earlier]).largest()
