"""95% intervals from a bootstrap whose unit is the run.

Samples are indexed by seed. Those with the same seeds are resampled alike, which pairs their differences;
all others are resampled independently.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy.special import ndtr, stdtrit

_resamples = ContextVar("resamples", default=2000)


@contextmanager
def resampling(count: int) -> Iterator[None]:
    """Draw this many resamples within the block."""
    token = _resamples.set(count)
    try:
        yield
    finally:
        _resamples.reset(token)


@dataclass(frozen=True)
class Estimate:
    value: float = np.nan
    low: float = np.nan
    high: float = np.nan
    runs: int = 0


@dataclass(frozen=True)
class Draws:
    """A statistic of the runs as they are (row 0), and of each resample (the other rows)."""

    values: NDArray
    runs: int

    @property
    def observed(self) -> float:
        return float(self.values[0])

    def map(self, function: Callable[[NDArray], NDArray]) -> Self:
        return type(self)(function(self.values), self.runs)

    def __sub__(self, other: Self) -> Self:
        return type(self)(self.values - other.values, min(self.runs, other.runs))

    def estimate(self) -> Estimate:
        """The percentile interval, over the resamples in which the statistic exists."""
        resampled = self.values[1:][np.isfinite(self.values[1:])]
        if self.runs < 2 or not resampled.size or np.isnan(self.observed):
            return Estimate(self.observed, runs=self.runs)
        low, high = np.quantile(resampled, [self._tail, 1 - self._tail])
        return Estimate(self.observed, min(low, self.observed), max(high, self.observed), self.runs)

    def largest(self) -> Estimate:
        """The largest of many statistics, which lie along the last axis.

        Noise only ever adds to a maximum, so percentiles would find a peak in a flat curve.
        The lower end comes from a band that covers all the statistics at once.
        """
        top = self.map(lambda values: values.max(-1)).estimate()
        if np.isnan(top.low):
            return top
        observed, resampled = self.values[0], self.values[1:]
        spread = resampled.std(0)
        overshoot = ((resampled - observed) / np.maximum(spread, 1e-12)).max(-1)
        width = max(np.quantile(overshoot, 1 - self._tail), 0)
        return Estimate(top.value, (observed - width * spread).max(), top.high, self.runs)

    @property
    def _tail(self) -> float:
        # Plain 2.5% tails cover about 84% with 5 runs. These make a mean's interval as wide as Student's.
        return float(ndtr(np.sqrt(self.runs / (self.runs - 1)) * stdtrit(self.runs - 1, 0.025)))


def means(sample: pd.Series | pd.DataFrame) -> Draws:
    """The mean over runs of a number, or of a curve. Runs with a missing value are left out.

    >>> means(pd.Series([1.0, 2.0, np.nan, 6.0])).estimate().value
    3.0
    """
    values = sample.to_numpy(float)
    whole = ~np.isnan(values).any(axis=tuple(range(1, values.ndim)))
    if not whole.any():
        return undefined(*sample.shape[1:])
    counts = _counts(tuple(sample.index[whole]), _resamples.get())
    return Draws(counts @ values[whole] / whole.sum(), int(whole.sum()))


def medians(sample: pd.Series) -> Draws:
    return resample(lambda values: np.median(values, axis=1), sample.dropna())


def resample(statistic: Callable[[NDArray], NDArray], sample: pd.Series | pd.DataFrame) -> Draws:
    """Any statistic that reduces an array (resamples, runs, …) to one number a resample."""
    if not len(sample):
        return undefined()
    picks = _picks(tuple(sample.index), _resamples.get())
    return Draws(statistic(sample.to_numpy(float)[picks]), len(sample))


def rank_correlation(x: ArrayLike, y: ArrayLike) -> NDArray[np.float64]:
    """Spearman's, row by row, over the pairs in which neither is NaN. NaN where either is constant.

    >>> rank_correlation([1, 2, 3, 4], [[1, 4, 9, np.nan], [4, 3, 2, 1], [5, 5, 5, 5]]).round(9)
    array([ 1., -1., nan])
    """
    a, b = (pd.DataFrame(each, dtype=float) for each in np.broadcast_arrays(x, y))
    # Ranked first, since method="spearman" would loop over thousands of resamples.
    ranks = a.where(b.notna()).rank(axis=1), b.where(a.notna()).rank(axis=1)
    return np.asarray(ranks[0].corrwith(ranks[1], axis=1), np.float64)


def undefined(*shape: int) -> Draws:
    """What no runs give."""
    return Draws(np.full((1 + _resamples.get(), *shape), np.nan), runs=0)


def _picks(seeds: tuple[int, ...], resamples: int) -> NDArray[np.int64]:
    rng = np.random.default_rng([len(seeds), *seeds])
    return np.vstack([np.arange(len(seeds)), rng.integers(len(seeds), size=(resamples, len(seeds)))])


@lru_cache(maxsize=32)
def _counts(seeds: tuple[int, ...], resamples: int) -> NDArray[np.float64]:
    """How often each resample holds each run."""
    picks = _picks(seeds, resamples)
    counts = np.zeros(picks.shape)
    np.add.at(counts, (np.arange(len(picks))[:, None], picks), 1)
    return counts
