"""P3 and P4: how near a run stays to the shortest path, and to the α-chain's curve in the plane."""

from collections.abc import Iterator
from functools import cache, partial

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from infocurve.plane.chain import (
    chain_coordinates,
    distance_to_shortest_path,
    fit_alpha,
    path_length,
    relabel_first_class,
    sample_chain,
)
from infocurve.studies.bootstrap import Draws, Estimate, means, medians
from infocurve.studies.plane.setting import SPIRALS, SPIRALS_READINGS, SPIRALS_VARIANTS, chains, guessers
from infocurve.studies.results import ClassifierRuns, Results
from infocurve.studies.verdicts import Claim, Control, Finding, against, below

SAMPLED_CHAIN = "the α-chain, sampled at the same N"
NEAR = 0.1
CURVE_POINTS = 40
# A mean table's distance needs a sort of its K² cells at every step of every resample.
TABLES_AT_ONCE = 100


def _from_the_first_class(results: Results, family: str) -> Iterator[Finding]:
    for runs in results.classifiers(family):
        seeds = runs.kept.seeds
        if not len(seeds):
            continue
        tables = relabel_first_class(runs.kept.clean_tables())
        own = means(pd.Series(_distances(tables, 0).max(-1), seeds))
        strict = against(SAMPLED_CHAIN, own, _floors(runs.kept)[0])
        yield Finding(
            "Largest distance of a run to the segment from its first class", runs, holds=below(NEAR), **strict
        )
        for points in (5, 10, 20):
            logged = np.linspace(0, len(runs.steps) - 1, points).round().astype(int)
            length = means(pd.Series(path_length(tables[:, logged]), seeds) / (1 - 1 / runs.classes))
            yield Finding(f"Path length at {points} points, over the shortest", runs, length.estimate())


@partial(
    Claim,
    name="P3",
    statement="SGD follows the shortest path",
    gist="learning takes the shortest path",
    paper_says="The table of labels against predictions moves almost in a straight line, from “always one"
    " class” to “always right”.",
    holds_when="at every noise level, each run and the mean table stay within 0.1, in total variation, of the"
    " nearest such line from any one class",
    hinges_on="On that line an input is either right or in the first class, and never in another wrong one.",
    figure="plane_fig3",
    families=SPIRALS,
    truth=chains,
    placebos=(guessers,),
    readings=SPIRALS_READINGS,
    variants=SPIRALS_VARIANTS,
    beside=_from_the_first_class,
)
def follows_shortest_path(results: Results, family: str) -> Iterator[Finding]:
    for runs in results.classifiers(family):
        seeds, measure = runs.kept.seeds, "Largest distance of {} to the nearest segment"
        if not len(seeds):
            yield Finding(measure.format("a run"), runs, Estimate(), below(NEAR))
            continue
        tables, (run_floor, mean_floor) = runs.kept.clean_tables(), _floors(runs.kept)
        # From any class: a net that only swaps the one class that it predicts has gone nowhere.
        distances = np.array([_distances(tables, first) for first in range(runs.classes)])
        own = against(SAMPLED_CHAIN, means(pd.Series(distances.min(0).max(-1), seeds)), run_floor)
        yield Finding(measure.format("a run"), runs, holds=below(NEAR), **own)

        mean = _mean_table_distances(_rotated(tables, distances.mean(-1).argmin(0)), seeds)
        beyond = mean.map(partial(np.add, -mean_floor)).largest()
        control = Control(f"minus that of {SAMPLED_CHAIN}", beyond.value + mean_floor, mean_floor)
        yield Finding(measure.format("the mean table"), runs, beyond, below(NEAR), control)


def _rivals_and_alpha(results: Results, family: str) -> Iterator[Finding]:
    for runs in results.classifiers(family):
        curve = _mean_curve(runs.kept)
        to_line = Draws(_mean_distance(curve.values, curve.values[:, [0, -1]]), curve.runs)
        rival = against("the same curve to that straight line", _to_chain(curve, runs), to_line)
        yield Finding("Distance of the curve to the chain", runs, holds=below(0), **rival)
        alphas = [fit_alpha(runs.steps, run, runs.classes) for run in runs.kept.values("error_clean")]
        fitted = medians(pd.Series(alphas, runs.kept.seeds, dtype=float))
        yield Finding("Fitted α per step, median", runs, fitted.estimate())


@partial(
    Claim,
    name="P4",
    statement="The α-chain describes the run",
    gist="a simple Markov chain describes that curve",
    paper_says="A simple model, in which a fixed share of the wrong predictions turn right at each step,"
    " draws the same curve as training does.",
    holds_when="at every noise level, the mean curve is nearer the chain's than a straight line between its"
    " ends is",
    hinges_on="The control is a low bar: the chain need only beat a straight line.",
    figure="plane_fig3",
    families=SPIRALS,
    truth=chains,
    placebos=(guessers,),
    readings=SPIRALS_READINGS,
    variants=SPIRALS_VARIANTS,
    beside=_rivals_and_alpha,
)
def chain_describes_runs(results: Results, family: str) -> Iterator[Finding]:
    for runs in results.classifiers(family):
        curve = _mean_curve(runs.kept)
        line = curve.map(lambda points: np.linspace(points[:, 0], points[:, -1], CURVE_POINTS, axis=1))
        straight = against("a straight line between its ends", _to_chain(curve, runs), _to_chain(line, runs))
        yield Finding("Distance of the mean curve to the chain's (nats)", runs, holds=below(0), **straight)


def _floors(runs: ClassifierRuns) -> tuple[float, float]:
    return _sampled_distances(runs.classes, runs.examples, len(runs.steps), len(runs.seeds))


@cache
def _sampled_distances(classes: int, examples: int, steps: int, runs: int) -> tuple[float, float]:
    """The largest distance that sampling alone gives an exact chain, and the mean table of many."""
    times, random = np.linspace(0, 1, steps), np.random.default_rng(0)
    tables = np.array([sample_chain(times, classes, 0.0, examples, random) for _ in range(runs)])
    return _distances(tables, 0).max(-1).mean(), _distances(tables.sum(0), 0).max()


def _distances(tables: NDArray, first: int | NDArray) -> NDArray[np.float64]:
    """To the segment from class `first`, whose ends have the test set's own class sizes."""
    sizes, identity = tables.sum(-1, keepdims=True), np.eye(tables.shape[-1])
    return distance_to_shortest_path(tables, sizes * identity[first][..., None, :], sizes * identity)


def _rotated(tables: NDArray, first: NDArray) -> NDArray:
    """Each run's classes, renumbered so that its `first` is 0."""
    return np.array([np.roll(run, -shift, axis=(1, 2)) for run, shift in zip(tables, first, strict=True)])


def _mean_table_distances(tables: NDArray, seeds: pd.Index) -> Draws:
    mean = means(pd.DataFrame(tables.reshape(len(seeds), -1), seeds))
    resampled = mean.values.reshape(-1, *tables.shape[1:])
    nearest = np.argmin([_distances(resampled[0], first) for first in range(tables.shape[-1])], axis=0)
    pieces = np.array_split(resampled, len(resampled) // TABLES_AT_ONCE)
    return Draws(np.concatenate([_distances(piece, nearest) for piece in pieces]), mean.runs)


def _mean_curve(runs: ClassifierRuns) -> Draws:
    """Points of the plane are complex numbers here."""
    across, up = (means(runs.aligned(column)) for column in ("h_pred", "h_pred_given_label"))
    return Draws(_evenly_spaced(across.values + 1j * up.values), up.runs)


def _to_chain(curves: Draws, runs: ClassifierRuns) -> Draws:
    return curves.map(lambda points: _mean_distance(points, _chain_curve(runs.classes, runs.noise)))


@cache
def _chain_curve(classes: int, noise: float) -> NDArray[np.complex128]:
    point = chain_coordinates(np.linspace(0, 1, 2001), classes, noise)
    return _evenly_spaced((point["h_pred"] + 1j * point["h_pred_given_label"])[None])


def _evenly_spaced(curves: NDArray) -> NDArray[np.complex128]:
    """The same curves with points at equal distances, so that the logging schedule has no weight."""
    travelled = np.abs(np.diff(curves, prepend=curves[:, :1])).cumsum(-1)
    shares = np.linspace(0, 1, CURVE_POINTS)
    return np.array(
        [np.interp(shares * way[-1], way, curve) for way, curve in zip(travelled, curves, strict=True)]
    )


def _mean_distance(points: NDArray, polylines: NDArray) -> NDArray[np.float64]:
    """From each curve's points to the nearest place on its polyline."""
    least = np.full(points.shape, np.inf)
    for start, segment in zip(polylines.T[:-1, :, None], np.diff(polylines).T[..., None], strict=True):
        length = np.abs(segment)
        # Turned so that the segment runs along the real axis.
        turned = (points - start) * np.exp(-1j * np.angle(segment))
        np.minimum(least, (turned.real - turned.real.clip(0, length)) ** 2 + turned.imag**2, out=least)
    return np.sqrt(least).mean(-1)
