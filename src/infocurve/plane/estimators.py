"""Estimators of entropy from counts. Each has the form N·Ĥ = N ln N − Σ φ(n), and differs in φ."""

from typing import Literal, get_args

import numpy as np
from numpy.typing import NDArray

from infocurve.errors import InputError
from infocurve.plane.logarithm import xlogy

Estimator = Literal["plugin", "miller_madow", "grassberger"]


def total_entropy(counts: NDArray, estimator: str) -> NDArray[np.float64]:
    """N·Ĥ of the counts along the last axis.

    >>> (total_entropy(np.array([5, 5]), "plugin") / 10).round(4).item()
    0.6931
    """
    examples = counts.sum(-1)
    ceiling = xlogy(examples, examples)
    match estimator:
        case "plugin":
            return ceiling - xlogy(counts, counts).sum(-1)
        case "miller_madow":
            return ceiling - xlogy(counts, counts).sum(-1) + (np.count_nonzero(counts, axis=-1) - 1) / 2
        case "grassberger":
            from scipy.special import digamma

            # Grassberger (2003): G(2m) = G(2m + 1) = ψ(m + ½) + ln 2 stands in for ln n.
            return ceiling - (counts * (digamma(counts // 2 + 0.5) + np.log(2))).sum(-1)
    raise InputError(f"the estimator is {estimator!r}; choose one of {', '.join(get_args(Estimator))}.")
