"""P3 and P4: how near a run stays to the shortest path, and to the α-chain's curve in the plane."""

from collections.abc import Iterator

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
from infocurve.studies.bootstrap import Draws, means, medians
from infocurve.studies.plane.shape import CLASSIFIER_VARIANTS, SPIRALS
from infocurve.studies.results import ClassifierRuns, Results
from infocurve.studies.verdicts import Control, Finding, against, below, claim

SAMPLED_CHAIN = "the α-chain, sampled at the same N"
CURVE_POINTS = 40
# A mean table's distance needs a sort of its K² cells at every step of every resample.
TABLES_AT_ONCE = 100


@claim(
    "P3",
    "SGD follows the shortest path",
    "at every p, each run and the mean table stay within 0.1 of the segment, in total variation",
    "plane_fig3",
    SPIRALS,
    CLASSIFIER_VARIANTS,
)
def follows_shortest_path(results: Results, family: str) -> Iterator[Finding]:
    for runs in results.classifiers(family):
        seeds = runs.kept.final.index
        tables = relabel_first_class(runs.kept.clean_tables())
        chains = _sampled_chains(runs, seeds)

        own, sampled = (means(pd.Series(_distances(each).max(-1), seeds)) for each in (tables, chains))
        measure = "Largest distance of a run to the segment"
        yield Finding(measure, runs, holds=below(0.1), **against(SAMPLED_CHAIN, own, sampled))

        mean = _mean_table_distances(tables, seeds)
        floor = _distances(chains.sum(0)).max() if len(seeds) else np.nan
        beyond = Draws(mean.values - floor, mean.runs).largest()
        control = Control(f"minus that of {SAMPLED_CHAIN}", beyond.value + floor, floor)
        yield Finding("Largest distance of the mean table to the segment", runs, beyond, below(0.1), control)

        # A net that only swaps the one class that it predicts is already as far from the segment as can be.
        nearest = np.min([_distances(tables, first) for first in range(runs.classes)], axis=0)
        lenient = against(SAMPLED_CHAIN, means(pd.Series(nearest.max(-1), seeds)), sampled)
        measure = "Largest distance of a run to the nearest segment, from any one class"
        yield Finding(measure, runs, holds=below(0.1), decisive=False, **lenient)

        for points in (5, 10, 20):
            logged = np.linspace(0, len(runs.steps) - 1, points).round().astype(int)
            length = means(pd.Series(_lengths(tables[:, logged]), seeds) / (1 - 1 / runs.classes))
            measure = f"Path length at {points} points, over the shortest"
            yield Finding(measure, runs, length.estimate(), decisive=False)


@claim(
    "P4",
    "The α-chain describes the run",
    "at every p, the mean curve is nearer the chain's than a straight line between its ends is",
    "plane_fig3",
    SPIRALS,
    CLASSIFIER_VARIANTS,
)
def chain_describes_runs(results: Results, family: str) -> Iterator[Finding]:
    for runs in results.classifiers(family):
        across, up = (means(runs.kept.curves(column)) for column in ("h_pred", "h_pred_given_label"))
        # Points of the plane are complex numbers here.
        curves = _evenly_spaced(across.values + 1j * up.values)
        lines = np.linspace(curves[:, 0], curves[:, -1], CURVE_POINTS, axis=1)
        point = chain_coordinates(np.linspace(0, 1, 2001), runs.classes, runs.noise)
        chain = _evenly_spaced((point["h_pred"] + 1j * point["h_pred_given_label"])[None])

        to_chain, line_to_chain, to_line = (
            Draws(_mean_distance(*pair), up.runs)
            for pair in ((curves, chain), (lines, chain), (curves, lines[:, [0, -1]]))
        )
        measure = "Distance of the mean curve to the chain's (nats)"
        straight = against("a straight line between its ends", to_chain, line_to_chain)
        yield Finding(measure, runs, holds=below(0), **straight)
        rival = against("the same curve to that straight line", to_chain, to_line)
        yield Finding("Distance of the curve to the chain", runs, holds=below(0), decisive=False, **rival)

        errors = runs.kept.curves("error_clean")
        alphas = pd.Series(
            [fit_alpha(runs.steps, run, runs.classes) for run in errors.to_numpy()], errors.index
        )
        yield Finding("Fitted α per step, median", runs, medians(alphas).estimate(), decisive=False)


def _sampled_chains(runs: ClassifierRuns, seeds: pd.Index) -> NDArray[np.float64]:
    times = np.linspace(0, 1, len(runs.steps))
    tables = [
        sample_chain(times, runs.classes, 0.0, runs.examples, np.random.default_rng(seed)) for seed in seeds
    ]
    return np.array(tables, dtype=np.float64).reshape(len(seeds), len(times), runs.classes, runs.classes)


def _distances(tables: NDArray, first: int = 0) -> NDArray[np.float64]:
    """To the segment whose ends have the test set's own class sizes."""
    if not tables.size:
        return np.empty(tables.shape[:-2])
    sizes, identity = tables.sum(-1, keepdims=True), np.eye(tables.shape[-1])
    return distance_to_shortest_path(tables, sizes * identity[first], sizes * identity)


def _lengths(tables: NDArray) -> NDArray[np.float64]:
    return path_length(tables) if tables.size else np.empty(0)


def _mean_table_distances(tables: NDArray, seeds: pd.Index) -> Draws:
    shape = tables.shape[1:]
    mean = means(pd.DataFrame(tables.reshape(len(seeds), np.prod(shape)), seeds))
    resampled = mean.values.reshape(-1, *shape)
    pieces = np.array_split(resampled, len(resampled) // TABLES_AT_ONCE)
    return Draws(np.concatenate([_distances(piece) for piece in pieces]), mean.runs)


def _evenly_spaced(curves: NDArray) -> NDArray[np.complex128]:
    """The same curves with points at equal distances, so that the logging schedule has no weight."""
    travelled = np.abs(np.diff(curves, prepend=curves[:, :1])).cumsum(-1)
    shares = np.linspace(0, 1, CURVE_POINTS)
    return np.array(
        [np.interp(shares * way[-1], way, curve) for way, curve in zip(travelled, curves, strict=True)]
    )


def _mean_distance(points: NDArray, polylines: NDArray) -> NDArray[np.float64]:
    """From each curve's points to the nearest place on its polyline."""
    offset = points[:, :, None] - polylines[:, None, :-1]
    segment = np.diff(polylines)[:, None, :]
    along = (offset * segment.conj()).real / np.maximum(np.abs(segment) ** 2, 1e-300)
    return np.abs(offset - along.clip(0, 1) * segment).min(-1).mean(-1)
