"""8,192 bit strings that stand in for all 2^25: any 7 of their bits take every pattern equally often."""

import numpy as np
from numpy.typing import NDArray

from infocurve.seeds import Stream, generator

_POLYNOMIAL = 0b110001110101  # x¹¹ + x¹⁰ + x⁶ + x⁵ + x⁴ + x² + 1 generates the (23, 12) Golay code


def orthogonal_array(bits: int, run: int) -> NDArray[np.uint32]:
    """The extended Golay code and a free bit, cut to `bits`, under the run's own XOR shift.

    The code is its own dual and has distance 8, hence strength 7. The shift makes each point uniform,
    and so a mean over the array unbiased.
    """
    words = np.zeros(1, dtype=np.uint32)
    parity = 1 << 23  # the polynomial has seven terms
    for row in [*(_POLYNOMIAL << shift | parity for shift in range(12)), 1 << 24]:
        words = np.concatenate([words, words ^ row])
    shift = int(generator(Stream.ARRAY_SHIFT, run).integers(2**25))
    return np.unique((words ^ shift) & (2**bits - 1))
