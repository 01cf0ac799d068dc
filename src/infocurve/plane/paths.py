"""Paths through the space of joint distributions, in total variation (Thm. 1).

Tables may hold counts or probabilities; each is scaled to sum to 1.
"""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from infocurve.plane.chain import chain_joint


def path_length(tables: ArrayLike) -> NDArray[np.float64]:
    """The total variation travelled along tables (..., T, K, K). The shortest path's is 1 − 1/K.

    >>> path_length(chain_joint([0, 0.25, 1], classes=4)).item()
    0.75
    """
    return np.abs(np.diff(_joint(tables), axis=-2)).sum((-2, -1)) / 2


def distance_to_shortest_path(
    tables: ArrayLike, start: ArrayLike | None = None, end: ArrayLike | None = None
) -> NDArray[np.float64]:
    """The total variation from each table (..., K, K) to the nearest point of the segment from start to end.

    By default the segment is the noiseless chain's, from 1e₁ᵀ/K to I/K. Given ends broadcast.
    """
    classes = np.shape(tables)[-1]
    origin = _joint(chain_joint(0, classes) if start is None else start)
    target = _joint(chain_joint(1, classes) if end is None else end)
    offset, direction = np.broadcast_arrays(_joint(tables) - origin, target - origin)
    # Σ|offset − t·direction| is least at the median of offset/direction, weighted by |direction|.
    ratios = np.divide(offset, direction, out=np.zeros(offset.shape), where=direction != 0)
    order = np.argsort(ratios, axis=-1)
    weight = np.take_along_axis(np.abs(direction), order, -1).cumsum(-1)
    middle = np.argmax(weight >= weight[..., -1:] / 2, axis=-1, keepdims=True)
    t = np.take_along_axis(ratios, np.take_along_axis(order, middle, -1), -1).clip(0, 1)
    return np.abs(offset - t * direction).sum(-1) / 2


def relabel_first_class(tables: ArrayLike) -> NDArray:
    """Rotate the classes of each run (..., T, K, K) so that the one it predicts most at the start is 0.

    >>> relabel_first_class([[[0, 3], [0, 1]]]).tolist()
    [[[1, 0], [3, 0]]]
    """
    tables = np.asarray(tables)
    classes = tables.shape[-1]
    first = tables[..., :1, :, :].sum(-2).argmax(-1, keepdims=True)
    order = (first + np.arange(classes)) % classes
    return np.take_along_axis(np.take_along_axis(tables, order[..., None], -2), order[..., None, :], -1)


def _joint(tables: ArrayLike) -> NDArray[np.float64]:
    tables = np.asarray(tables, dtype=np.float64)
    cells = tables.reshape(*tables.shape[:-2], -1)
    return cells / cells.sum(-1, keepdims=True)
