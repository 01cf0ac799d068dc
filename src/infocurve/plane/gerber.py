"""Mrs Gerber's lemma, in Jog and Anantharam's form for K = 2ⁿ classes."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from infocurve.errors import InputError
from infocurve.plane.fano import fano_bound, fano_inverse

BIT = np.log(2)


def gerber_bound(h_clean_given_pred: ArrayLike, h_noise: ArrayLike, classes: int) -> NDArray[np.float64]:
    """The least H(y|ŷ) that H(ỹ|ŷ) and H(z) allow (Prop. 7).

    >>> gerber_bound(0.3, 0.3, classes=2).round(4).item()
    0.443
    """
    if classes < 2 or classes & (classes - 1):
        raise InputError(f"Mrs Gerber's bound is proved for 2, 4, 8, … classes only, not for {classes}.")
    low, high = np.minimum(h_clean_given_pred, h_noise), np.maximum(h_clean_given_pred, h_noise)
    whole_bits = np.floor(high / BIT) * BIT
    # When `low` has fewer whole bits than `high`, a is 0 and the bound is `high`: the paper's second case.
    a, b = (fano_inverse(entropy - whole_bits, classes=2) for entropy in (low, high))
    return whole_bits + fano_bound(a * (1 - b) + b * (1 - a), classes=2)
