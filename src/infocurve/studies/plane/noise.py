"""P5 and P6: what label noise does to the peak and to the end point."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache, partial

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from infocurve.plane.chain import chain_coordinates, chain_joint, chain_peak, noise_matrix
from infocurve.plane.coordinates import coordinates
from infocurve.studies.bootstrap import Draws, means, undefined
from infocurve.studies.plane.setting import (
    SPIRALS,
    SPIRALS_READINGS,
    SPIRALS_VARIANTS,
    at_the_end,
    chains,
    chains_like,
    converged,
)
from infocurve.studies.plane.shape import over_ends
from infocurve.studies.results import ClassifierRuns, Results, Runs, share_learnt
from infocurve.studies.verdicts import REPRODUCED, Claim, Control, Difference, Finding, above, against, below
from infocurve.studies.worlds import Random, Trial, World, blend, guessing, one_class, sampled

FLOOR_SAMPLES = 500
ON_THE_BOUND, AT_THE_NOISE = 0.05, 0.03


@partial(World, description="the same chains, on which label noise has no effect")
def unmoved(trial: Trial, family: str, random: Random) -> list[ClassifierRuns]:
    return [chains_like(real, random, noise=0) for real in converged(trial, family)]


def _beyond_arithmetic(results: Results, family: str) -> Iterator[Finding]:
    located = _with_peaks(results, family)
    for clean in results.classifiers(family, noise=0):
        arithmetic = _slope({p: _peak_place(*_rescored(clean.kept, p)) for p in located})
        beyond = against("clean-trained runs, scored on noisy labels", _measured_slope(located), arithmetic)
        yield Finding("The same slope", Runs(clean.setting), holds=above(0), **beyond)


@partial(
    Claim,
    name="P5",
    statement="The peak moves right as p grows",
    gist="label noise delays the turn",
    paper_says="With noisier labels, a network spreads its predictions further before it starts to get them"
    " right.",
    holds_when="H(ŷ) at the peak has a positive slope on p, over the levels at which there is a peak",
    hinges_on="Scoring on noisy labels moves the peak by itself, so the shift need say nothing about"
    " learning.",
    figure="plane_fig3",
    families=SPIRALS,
    truth=chains,
    placebos=(unmoved,),
    readings=SPIRALS_READINGS,
    variants=SPIRALS_VARIANTS,
    beside=_beyond_arithmetic,
)
def peak_moves_right(results: Results, family: str) -> Iterator[Finding]:
    levels = results.classifiers(family)
    if len(levels) < 2:
        return
    located = _with_peaks(results, family)
    slope = _measured_slope(located)
    chain = _slope({p: _chain_place(levels[0].classes, p) for p in located})
    where = f"p in {{{', '.join(f'{p:g}' for p in located)}}}" if located else "no p, as none has a peak"
    yield Finding(
        f"Slope of H(ŷ) at the peak on p, for {where}",
        Runs(levels[0].setting),
        slope.estimate(),
        above(0),
        Control("beside the α-chain's", slope.observed, chain.observed),
    )


def _ending_at(real: ClassifierRuns, mean_error: float, start: NDArray, random: Random) -> ClassifierRuns:
    """Runs whose final clean errors spread as the real ones do, scaled to this mean."""
    ends = at_the_end(real)
    errors = ends.values("error_clean") + 1 / real.examples
    errors = errors * mean_error * len(errors) / errors.sum() if len(errors) else errors
    return sampled(ends, blend(share_learnt(errors, real.classes), start), random)


@partial(World, description="runs that end with the paper's 0.3% of clean errors, evenly spread")
def good_endings(trial: Trial, family: str, random: Random) -> list[ClassifierRuns]:
    return [_ending_at(real, 0.003, guessing(real.classes), random) for real in converged(trial, family)]


@partial(World, description="runs that end with 6% of clean errors, all of which go to one class")
def poor_endings(trial: Trial, family: str, random: Random) -> list[ClassifierRuns]:
    return [
        _ending_at(real, 2 * AT_THE_NOISE, one_class(real.classes), random)
        for real in converged(trial, family)
    ]


def _other_endings(results: Results, family: str) -> Iterator[Finding]:
    for runs in results.classifiers(family):
        if len(runs.kept.final) < len(runs.final):
            yield from (replace(each, variant="discarded runs included") for each in _end_findings(runs))
        if runs.noise:
            gap = means(runs.kept.final.fano_gap_clean).estimate()
            yield Finding("Final Fano gap against clean labels", runs, gap, below(ON_THE_BOUND))


@partial(
    Claim,
    name="P6",
    statement="Good runs end on Fano's bound, at ε = p",
    gist="good runs end up wrong only where the label is",
    paper_says="A run that converges ends up wrong only where the label is, with its errors spread evenly.",
    holds_when="at every noise level, the final gap to the bound is within 0.05 nats of what sampling alone"
    " gives, and the error within 0.03 of the noise",
    hinges_on="Keeping only the runs that converge, as the paper does, goes a long way to making it true.",
    figure="plane_fig4",
    families=SPIRALS,
    truth=good_endings,
    placebos=(poor_endings,),
    readings=SPIRALS_READINGS,
    variants=SPIRALS_VARIANTS,
    beside=_other_endings,
)
def ends_on_bound(results: Results, family: str) -> Iterator[Finding]:
    for runs in results.classifiers(family):
        yield from _end_findings(runs.kept)


def gap_over_floor(runs: ClassifierRuns, gaps: pd.Series) -> Difference:
    """These runs' Fano gaps, against the one that sampling alone gives a perfect classifier."""
    floor = sampling_floor(runs.classes, runs.noise, runs.examples, runs.estimator)
    return against("a perfect classifier at the same p, N and K", means(gaps), floor)


@cache
def sampling_floor(classes: int, noise: float, examples: int, estimator: str) -> float:
    joint = chain_joint(1, classes, noise)
    counts = np.random.default_rng(0).multinomial(examples, joint.ravel(), FLOOR_SAMPLES)
    return float(coordinates(counts.reshape(-1, *joint.shape), estimator)["fano_gap"].mean())


def _end_findings(runs: ClassifierRuns) -> Iterator[Finding]:
    gap = gap_over_floor(runs, runs.final.fano_gap)
    yield Finding("Final Fano gap (nats)", runs, holds=below(ON_THE_BOUND), **gap)
    excess = means(runs.final.error - runs.final.noise_rate).map(np.abs)
    yield Finding("Final |ε − p|", runs, excess.estimate(), below(AT_THE_NOISE))


def _with_peaks(results: Results, family: str) -> dict[float, ClassifierRuns]:
    def has_peak(runs: ClassifierRuns) -> bool:
        height = means(runs.aligned("h_pred_given_label")).map(over_ends).largest()
        return above(0).verdict(height) == REPRODUCED

    return {runs.noise: runs.kept for runs in results.classifiers(family) if has_peak(runs.kept)}


def _measured_slope(levels: Mapping[float, ClassifierRuns]) -> Draws:
    return _slope(
        {
            p: _peak_place(runs.aligned("h_pred"), runs.aligned("h_pred_given_label"))
            for p, runs in levels.items()
        }
    )


def _peak_place(h_pred: pd.DataFrame, h_pred_given_label: pd.DataFrame) -> Draws:
    peak = means(h_pred_given_label).values.argmax(-1)
    return means(h_pred).map(lambda curves: curves[np.arange(len(peak)), peak])


@cache
def _chain_place(classes: int, noise: float) -> Draws:
    return Draws(chain_coordinates([chain_peak(classes, noise)], classes, noise)["h_pred"], runs=1)


def _rescored(runs: ClassifierRuns, noise: float) -> tuple[pd.DataFrame, pd.DataFrame]:
    """H(ŷ) and H(ŷ|y) of the same predictions, had the test labels been noisy."""
    point = coordinates(noise_matrix(runs.classes, noise).T @ runs.clean_tables())
    return runs.aligned(point["h_pred"]), runs.aligned(point["h_pred_given_label"])


def _slope(places: Mapping[float, Draws]) -> Draws:
    """The least-squares slope on p, in each resample."""
    if len(places) < 2:
        return undefined()
    centred = np.array(list(places)) - np.mean(list(places))
    values = np.array([place.values for place in places.values()])
    return Draws(centred @ values / (centred @ centred), min(place.runs for place in places.values()))
