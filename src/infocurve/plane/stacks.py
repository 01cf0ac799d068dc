"""Many sparse tables at once. For a small one, NumPy's calls cost far more than their arithmetic."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from infocurve.plane.coordinates import sparse_coordinates

Sparse = tuple[NDArray, NDArray, NDArray]  # the labels, predictions and counts of some distinct cells
_CELLS = 2**16  # of the tables measured together, if all are full


def stack(tables: Sequence[Sparse], classes: int) -> Sparse:
    """The cells that any of the tables occupies, in row-major order, with counts (tables, cells).

    >>> one, other = np.array([[0], [0], [5]]), np.array([[1, 0], [0, 0], [2, 3]])
    >>> [part.tolist() for part in stack([one, other], classes=2)]
    [[0, 1], [0, 0], [[5, 0], [3, 2]]]
    """
    labels, predictions, counts = map(np.concatenate, zip(*tables, strict=True))
    cells, places = np.unique(labels * classes + predictions, return_inverse=True)
    stacked = np.zeros((len(tables), len(cells)), counts.dtype)
    stacked[np.repeat(range(len(tables)), [len(table[2]) for table in tables]), places] = counts
    return cells // classes, cells % classes, stacked


def coordinates_of_each(tables: Iterable[Sparse], classes: int, estimator: str) -> Iterator[dict[str, float]]:
    remaining = iter(tables)
    while some := list(islice(remaining, max(1, _CELLS // classes**2))):
        found = sparse_coordinates(*stack(some, classes), classes, estimator)
        for values in np.column_stack(list(found.values())).tolist():
            yield dict(zip(found, values, strict=True))
