"""Spearman's correlation, for many samples at once."""

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pandas import DataFrame


def rank_correlation(x: ArrayLike, y: ArrayLike) -> NDArray[np.float64]:
    """One correlation a row, over the pairs in which neither is NaN. NaN where either is constant.

    >>> rank_correlation([1, 2, 3, 4], [[1, 4, 9, np.nan], [4, 3, 2, 1], [5, 5, 5, 5]]).round(9)
    array([ 1., -1., nan])
    """
    x, y = np.broadcast_arrays(np.asarray(x, dtype=np.float64), np.asarray(y, dtype=np.float64))
    missing = np.isnan(x) | np.isnan(y)
    middle = ((~missing).sum(-1, keepdims=True) + 1) / 2
    a, b = (DataFrame(np.where(missing, np.nan, z)).rank(axis=1).to_numpy() - middle for z in (x, y))
    with np.errstate(invalid="ignore"):
        return np.nansum(a * b, -1) / np.sqrt(np.nansum(a * a, -1) * np.nansum(b * b, -1))
