"""A student's outputs from its first layer's two tables, as loops compiled for the CPU."""

import numba
import numpy as np
from numpy.typing import NDArray

from infocurve.models.compiled import LINEAR, OPTIONS, SIGMOID, apply_layer

_TILE = 256  # the fewest inputs that a teacher has


@numba.njit(**OPTIONS)
def outputs_from_factors(high: NDArray, low: NDArray, layers: tuple[tuple[NDArray, NDArray], ...]) -> NDArray:
    """(high rows, low rows): the first layer is 1 / (1 + high · low), and `layers` are those that follow.

    `high` is (units, high rows), and `low` is (units, low rows), which _TILE divides.
    """
    widest = len(high)
    for weight, _ in layers:
        widest = max(widest, len(weight))
    below, above = np.empty((widest, _TILE), np.float32), np.empty((widest, _TILE), np.float32)
    outputs, one = np.empty((high.shape[1], low.shape[1]), np.float32), np.float32(1)
    for start in range(0, low.shape[1], _TILE):
        factors = low[:, start : start + _TILE].copy()
        for row in range(high.shape[1]):
            for unit in range(len(high)):
                factor = high[unit, row]
                for n in range(_TILE):
                    below[unit, n] = one / (one + factor * factors[unit, n])
            for depth, (weight, bias) in enumerate(layers):
                activation = SIGMOID if depth < len(layers) - 1 else LINEAR
                apply_layer(above, weight, bias, activation, below[: weight.shape[1]])
                below, above = above, below
            finished = outputs[row, start : start + _TILE]
            for n in range(_TILE):
                finished[n] = below[0, n]
    return outputs
