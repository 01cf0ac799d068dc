"""Made-up worlds in which a claim is known to be true, or false, for trying its test on.

A world starts from the real runs, drawn with replacement, so it has their number, noise and spread of pace.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any
from zlib import crc32

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from infocurve.plane.chain import noise_matrix
from infocurve.studies.results import ClassifierRuns, Results, StudentRuns, measure

Random = np.random.Generator


@dataclass(frozen=True)
class World:
    """Written as `@partial(World, description=…)` above a function that makes up one family's runs."""

    simulate: Callable[["Trial", str, Random], list[Any]]
    description: str


@dataclass(frozen=True)
class Trial:
    """One draw of the real runs, and of each world that is made from them."""

    real: Results
    number: int
    _made: dict[tuple[World | None, str], list[Any]] = field(default_factory=dict)

    def results(self, world: World) -> Results:
        return replace(self.real, simulated=lambda family: self.runs(world, family))

    def runs(self, world: World, family: str) -> list[Any]:
        if (world, family) not in self._made:
            random = np.random.default_rng(
                [self.number, crc32(world.description.encode()), crc32(family.encode())]
            )
            self._made[world, family] = world.simulate(self, family, random)
        return self._made[world, family]

    def redrawn_classifiers(self, runs: ClassifierRuns) -> ClassifierRuns:
        steps = len(runs.steps)
        rows = self._picks(len(runs.seeds))[:, None] * steps + np.arange(steps)
        return replace(runs, points=runs.points.iloc[rows.ravel()].assign(run=np.arange(rows.size) // steps))

    def students(self, family: str) -> list[StudentRuns]:
        """The real runs, drawn anew. Experiments with as many runs draw the same seeds, and stay paired."""
        if (None, family) not in self._made:
            self._made[None, family] = list(map(self._redrawn_students, self.real.students(family)))
        return self._made[None, family]

    def _redrawn_students(self, runs: StudentRuns) -> StudentRuns:
        outcomes = runs.outcomes.iloc[self._picks(len(runs.outcomes))]

        def redrawn(table: pd.DataFrame) -> pd.DataFrame:
            own = table.groupby("run").indices
            rows = [own.get(seed, np.empty(0, int)) for seed in outcomes.index]
            seeds = np.repeat(np.arange(len(rows)), list(map(len, rows)))
            return table.iloc[np.concatenate(rows)].assign(run=seeds).reset_index(drop=True)

        tables = map(redrawn, (runs.steps, runs.eigenvalues, runs.entropies))
        return StudentRuns(runs.setting, outcomes.reset_index(drop=True).rename_axis("run"), *tables)

    def _picks(self, runs: int) -> NDArray[np.int64]:
        return np.random.default_rng([self.number, runs]).integers(max(runs, 1), size=runs)


def sampled(
    like: ClassifierRuns, rules: NDArray, random: Random, noise: float | None = None
) -> ClassifierRuns:
    """The same runs, had they predicted by P(ŷ | ỹ) = `rules` (runs, steps, K, K) on new noisy test sets."""
    classes = like.classes
    flips = noise_matrix(classes, like.noise if noise is None else noise)
    # One test set a run: counts by (run, ỹ, y), and then by (run, step, ỹ, y, ŷ).
    labels = random.multinomial(like.examples // classes, flips, size=(len(rules), 1, classes))
    counts = random.multinomial(labels, rules[..., None, :]).reshape(-1, classes, classes, classes)
    tables = {"count": np.einsum("pcyk->pyk", counts), "count_clean": np.einsum("pcyk->pck", counts)}
    columns = measure(tables["count"], tables["count_clean"], like.estimator)
    wrong = 1 - np.trace(labels, axis1=-2, axis2=-1) / labels.sum((-2, -1))
    columns["noise_rate"] = wrong.repeat(len(like.steps))
    others = ("run", "step", "converged", "collapsed", "train_error")
    points = pd.DataFrame({name: like.points[name].to_numpy() for name in others} | columns)
    return replace(like, points=points, tables=tables.__getitem__)


def blend(share: NDArray, start: NDArray) -> NDArray[np.float64]:
    """The rules (…, K, K) that lie this share of the way from `start` to the perfect classifier."""
    share = share[..., None, None]
    return (1 - share) * start + share * np.eye(len(start))


def one_class(classes: int) -> NDArray[np.float64]:
    return np.eye(classes)[[0] * classes]


def guessing(classes: int) -> NDArray[np.float64]:
    return np.full((classes, classes), 1 / classes)


def wobble(curves: NDArray, random: Random) -> NDArray[np.float64]:
    """Real curves' own noise about their running median, under a random sign, so that it has no trend."""
    windows = sliding_window_view(np.pad(curves, [(0, 0), (2, 2)], mode="edge"), 5, axis=1)
    return signs(len(curves), random) * (curves - np.sort(windows)[..., 2])


def signs(runs: int, random: Random) -> NDArray[np.int64]:
    return random.choice([-1, 1], size=(runs, 1))
