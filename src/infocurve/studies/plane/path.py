"""P3 and P4: how near a run stays to the shortest path, and to the α-chain's curve in the plane."""

from collections.abc import Iterator
from functools import cache, partial

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from infocurve.plane.chain import (
    distance_to_shortest_path,
    fit_alpha,
    path_length,
    relabel_first_class,
    sample_chain,
)
from infocurve.studies.bootstrap import Draws, Estimate, means, median, of_means
from infocurve.studies.plane import needs
from infocurve.studies.plane.setting import (
    CHAINS,
    ENTROPIES,
    chain_at,
    chains,
    pace,
)
from infocurve.studies.results import ClassifierRuns
from infocurve.studies.simulation import Placebo, Random, Trial, blend, one_class, sampled, stretch
from infocurve.studies.verdicts import Claim, Control, Evidence, Finding, against, below

SAMPLED_CHAIN = "the α-chain, sampled at the same N"
NEAR = 0.1
# A mean table's distance needs a sort of its K² cells at every step of every resample.
MOST_CLASSES = 30


@partial(
    Placebo,
    runs=CHAINS,
    violation="the tables leave the line for a few steps (total variation)",
    false_from=NEAR,
    up_to=0.3,
)
def detouring(trial: Trial, family: str, size: float) -> list[ClassifierRuns]:
    def detour(runs: ClassifierRuns, random: Random) -> ClassifierRuns:
        rules, place = blend(pace(runs), one_class(runs.classes)), stretch(np.arange(len(runs.steps)), random)
        # Each class is taken for the next. Only one of those mistakes lies on the line.
        wrong, share = np.roll(np.eye(runs.classes), 1, axis=1), size / (1 - 1 / runs.classes)
        rules[:, place] = (1 - share) * rules[:, place] + share * wrong
        return sampled(runs, rules, random)

    return trial.at_one_level(trial.shared(chains, family), detour)


def _from_the_first_class(evidence: Evidence[ClassifierRuns]) -> Iterator[Finding]:
    for runs in evidence.runs:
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
            length = means(pd.Series(path_length(tables[:, logged]), seeds) / runs.chance_error)
            yield Finding(f"Path length at {points} points, over the shortest", runs, length.estimate())


@partial(
    Claim,
    name="P3",
    study="plane",
    statement="The table of labels against predictions stays near a straight line",
    paper_says="The table of labels against predictions moves almost in a straight line, from “always one"
    " class” to “always right”.",
    holds_when="at every noise level, each run and the mean table stay within 0.1, in total variation, of the"
    " nearest such line from any one class",
    hinges_on="On that line an input is either right or in the first class, and never in another wrong one.",
    placebo=detouring,
    beside=_from_the_first_class,
    needs=(*needs.THE_WHOLE_PATH, needs.at_most(MOST_CLASSES)),
)
def follows_shortest_path(evidence: Evidence[ClassifierRuns]) -> Iterator[Finding]:
    for runs in evidence.runs:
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


@partial(
    Placebo,
    runs=CHAINS,
    violation="H(ŷ|y) leaves the chain's for a part of the way (over ln K)",
    false_from=NEAR,
    up_to=0.3,
)
def straying(trial: Trial, family: str, size: float) -> list[ClassifierRuns]:
    def stray(runs: ClassifierRuns, random: Random) -> ClassifierRuns:
        learnt, start = np.maximum.accumulate(pace(runs), axis=1), random.uniform(-0.1, 0.7)
        inside = (learnt > start) & (learnt < start + random.uniform(0.3, 0.6))
        change = random.choice([-1, 1]) * size * np.log(runs.classes) * inside
        return runs.with_values(h_pred_given_label=runs.values("h_pred_given_label") + change)

    return trial.at_one_level(trial.shared(chains, family), stray)


def _alpha(evidence: Evidence[ClassifierRuns]) -> Iterator[Finding]:
    for runs in evidence.runs:
        # As the error of a chain whose classes have one size.
        errors = runs.kept.values("error_clean") * ((1 - 1 / runs.classes) / runs.chance_error)
        alphas = [fit_alpha(runs.steps, run, runs.classes) for run in errors]
        yield Finding("Fitted α per step, median", runs, median(pd.Series(alphas, dtype=float)))


@partial(
    Claim,
    name="P4",
    study="plane",
    statement="The paper's Markov chain gives both entropies from the error alone",
    paper_says="A simple model, in which a fixed share of the wrong predictions turn right at each step,"
    " draws the same curve as training does.",
    holds_when="at every noise level and every stage of learning, the mean H(ŷ) and H(ŷ|y) are within 0.1"
    " ln K of the α-chain's at the same clean error",
    hinges_on="A curve can have the chain's shape, and yet lie far above it.",
    placebo=straying,
    beside=_alpha,
    needs=needs.THE_WHOLE_PATH,
)
def chain_describes_runs(evidence: Evidence[ClassifierRuns]) -> Iterator[Finding]:
    for runs in evidence.runs:
        kept = runs.kept
        for column, name in ENTROPIES.items():
            apart = kept.aligned(kept.values(column) - chain_at(kept, column, pace(kept))) / np.log(
                runs.classes
            )
            largest = means(pd.concat([apart, -apart], axis=1)).largest()
            yield Finding(
                f"Largest distance of the mean {name} from the chain's, over ln K", runs, largest, below(NEAR)
            )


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
    observed = tables.mean(0)
    nearest = np.argmin([_distances(observed, first) for first in range(tables.shape[-1])], axis=0)
    return of_means(tables, seeds, lambda mean: _distances(mean, nearest))
