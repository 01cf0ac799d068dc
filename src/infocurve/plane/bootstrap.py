"""How far a point in the plane would move with another test set of the same size."""

import numpy as np
from numpy.typing import NDArray

from infocurve.plane.coordinates import Coordinates, sparse_coordinates

Z_95 = 1.96
# Bigger tables get fewer resamples. Their intervals are narrow, and the fewest still fix a width to 15%.
MOST_RESAMPLES, FEWEST_RESAMPLES, DRAWS = 100, 25, 100_000


def with_intervals(
    labels: NDArray, predictions: NDArray, counts: NDArray, classes: int, estimator: str = "plugin"
) -> Coordinates:
    """One sparse table's coordinates, each with `_low` and `_high`: ±1.96 bootstrap standard errors.

    Percentiles would not do: a resample suffers the estimator's bias a second time, so with many classes
    their interval misses the estimate itself.
    """
    resamples = np.clip(DRAWS // len(counts), FEWEST_RESAMPLES, MOST_RESAMPLES)
    # The Poisson bootstrap, at half the multinomial's cost. A tiny table's resample may come out empty.
    resampled = np.random.default_rng(0).poisson(counts, size=(resamples, len(counts)))
    resampled = resampled[resampled.any(1)]
    estimates = sparse_coordinates(labels, predictions, np.vstack([counts, resampled]), classes, estimator)
    values = np.array(list(estimates.values()))
    point = {}
    for name, value, reach in zip(estimates, values[:, 0], Z_95 * values[:, 1:].std(1, ddof=1), strict=True):
        # A corrected estimate may be below 0 already; an interval never crosses 0 by itself.
        point[name] = value
        point[f"{name}_low"] = max(value - reach, min(value, 0))
        point[f"{name}_high"] = min(value + reach, 1 if name == "error" else np.inf)
    return point
