"""P5 and P6: what label noise does to the peak and to the end point."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from infocurve.plane.chain import chain_coordinates, chain_joint, chain_peak, noise_matrix
from infocurve.plane.coordinates import coordinates
from infocurve.studies.bootstrap import Draws, means, undefined
from infocurve.studies.plane.shape import CLASSIFIER_VARIANTS, SPIRALS, over_ends
from infocurve.studies.results import ClassifierRuns, Results, Runs
from infocurve.studies.verdicts import REPRODUCED, Control, Difference, Finding, above, against, below, claim

FLOOR_SAMPLES = 500


@claim(
    "P5",
    "The peak moves right as p grows",
    "H(ŷ) at the peak has a positive slope on p, over the levels at which there is a peak",
    "plane_fig3",
    SPIRALS,
    CLASSIFIER_VARIANTS,
)
def peak_moves_right(results: Results, family: str) -> Iterator[Finding]:
    levels = {runs.noise: runs.kept for runs in results.classifiers(family)}
    if len(levels) < 2:
        return
    first = next(iter(levels.values()))
    on = Runs(first.setting)
    located = {p: runs for p, runs in levels.items() if _has_peak(runs)}
    slope = _slope(
        {
            p: _peak_place(runs.curves("h_pred"), runs.curves("h_pred_given_label"))
            for p, runs in located.items()
        }
    )
    chain = _slope({p: _chain_place(first.classes, p) for p in located})
    where = f"p in {{{', '.join(f'{p:g}' for p in located)}}}" if located else "no p, as none has a peak"
    yield Finding(
        f"Slope of H(ŷ) at the peak on p, for {where}",
        on,
        slope.estimate(),
        above(0),
        Control("beside the α-chain's", slope.observed, chain.observed),
    )
    if 0 in levels:
        arithmetic = _slope({p: _peak_place(*_rescored(levels[0], p)) for p in located})
        beyond = against("clean-trained runs, scored on noisy labels", slope, arithmetic)
        yield Finding("The same slope", on, holds=above(0), decisive=False, **beyond)


@claim(
    "P6",
    "Good runs end on Fano's bound, at ε = p",
    "at every p, the final gap is within 0.05 nats of its sampling floor, and ε within 0.03 of p",
    "plane_fig4",
    SPIRALS,
    CLASSIFIER_VARIANTS,
)
def ends_on_bound(results: Results, family: str) -> Iterator[Finding]:
    for runs in results.classifiers(family):
        yield from _end_findings(runs.kept)
        if len(runs.kept.final) < len(runs.final):
            yield from (replace(each, variant="discarded runs included") for each in _end_findings(runs))
        if runs.noise:
            gap = means(runs.kept.final.fano_gap_clean).estimate()
            yield Finding("Final Fano gap against clean labels", runs, gap, below(0.05), decisive=False)


def gap_over_floor(runs: ClassifierRuns) -> Difference:
    """The final Fano gap, against the one that sampling alone gives a perfect classifier."""
    joint = chain_joint(1, runs.classes, runs.noise)
    counts = np.random.default_rng(0).multinomial(runs.examples, joint.ravel(), FLOOR_SAMPLES)
    floor = coordinates(counts.reshape(-1, *joint.shape), runs.estimator)["fano_gap"].mean()
    return against("a perfect classifier at the same p, N and K", means(runs.final.fano_gap), floor)


def _end_findings(runs: ClassifierRuns) -> Iterator[Finding]:
    yield Finding("Final Fano gap (nats)", runs, holds=below(0.05), **gap_over_floor(runs))
    excess = means(runs.final.error - runs.final.noise_rate).map(np.abs)
    yield Finding("Final |ε − p|", runs, excess.estimate(), below(0.03))


def _has_peak(runs: ClassifierRuns) -> bool:
    height = means(runs.curves("h_pred_given_label")).map(over_ends).largest()
    return above(0).verdict(height) == REPRODUCED


def _peak_place(h_pred: pd.DataFrame, h_pred_given_label: pd.DataFrame) -> Draws:
    peak = means(h_pred_given_label).values.argmax(-1)
    return means(h_pred).map(lambda curves: curves[np.arange(len(peak)), peak])


def _chain_place(classes: int, noise: float) -> Draws:
    return Draws(chain_coordinates([chain_peak(classes, noise)], classes, noise)["h_pred"], runs=1)


def _rescored(runs: ClassifierRuns, noise: float) -> tuple[pd.DataFrame, pd.DataFrame]:
    """H(ŷ) and H(ŷ|y) of the same predictions, had the test labels been noisy."""
    point = coordinates(noise_matrix(runs.classes, noise).T @ runs.clean_tables())
    seeds = runs.final.index
    return pd.DataFrame(point["h_pred"], seeds), pd.DataFrame(point["h_pred_given_label"], seeds)


def _slope(places: Mapping[float, Draws]) -> Draws:
    """The least-squares slope on p, in each resample."""
    if len(places) < 2:
        return undefined()
    centred = np.array(list(places)) - np.mean(list(places))
    values = np.array([place.values for place in places.values()])
    return Draws(centred @ values / (centred @ centred), min(place.runs for place in places.values()))
