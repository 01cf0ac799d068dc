"""Roots of many increasing functions at once."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike, NDArray


def bisect(
    increasing: Callable[[NDArray[np.float64]], NDArray[np.float64]], target: ArrayLike, top: float
) -> NDArray[np.float64]:
    """Where in [0, top] a function reaches each target; the nearer end where it never does."""
    target = np.asarray(target, dtype=np.float64)
    root = np.zeros_like(target)
    for halvings in range(1, 64):
        ahead = np.minimum(root + top / 2**halvings, top)
        root = np.where(increasing(ahead) <= target, ahead, root)
    return np.where(np.isnan(target), np.nan, root)
