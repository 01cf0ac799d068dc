"""Fano's inequality, which ties the conditional entropies to the error."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from infocurve.plane.bisection import bisect
from infocurve.plane.logarithm import xlogy


def fano_bound(error: ArrayLike, classes: int) -> NDArray[np.float64]:
    """Ψ(ε) = h(ε) + ε ln(K − 1), the ceiling on both conditional entropies (Prop. 1).

    >>> fano_bound(0.5, classes=2).round(4).item()
    0.6931
    """
    error = np.asarray(error, dtype=np.float64)
    return error * np.log(classes - 1) - xlogy(error, error) - xlogy(1 - error, 1 - error)


def fano_inverse(entropy: ArrayLike, classes: int) -> NDArray[np.float64]:
    """Φ, the inverse of Ψ on [0, 1 − 1/K]: the least error that a conditional entropy allows.

    >>> fano_inverse(fano_bound(0.2, classes=10), classes=10).round(9).item()
    0.2
    """
    return bisect(lambda error: fano_bound(error, classes), entropy, top=1 - 1 / classes)


def gap_by_class(labels: NDArray, predictions: NDArray, counts: NDArray, classes: int) -> NDArray[np.float64]:
    """Each label's part of the gap Ψ(ε) − H(ŷ|y), from the occupied cells of one table.

    The gap is the divergence of the table from one with the same error spread evenly over all classes,
    so it is a sum of one non-negative term per label.
    """
    joint = counts / counts.sum()
    wrong = labels != predictions
    error = counts[wrong].sum() / counts.sum()
    even = np.bincount(labels, joint)[labels] * np.where(wrong, error / (classes - 1), 1 - error)
    return np.bincount(labels, xlogy(joint, joint / even), minlength=classes).astype(np.float64)
