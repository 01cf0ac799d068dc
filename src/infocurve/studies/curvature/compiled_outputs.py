"""A student's outputs from its first layer's two tables, as loops compiled for the CPU.

Examples go through in *tiles* (units, _TILE). A sigmoid unit's row holds 1 + e⁻ᶻ, and the next layer divides
as it reads: the divider then works while the multipliers do.
"""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from infocurve.training.back_ends.cpu.vectors import (
    LANES,
    Memory,
    Value,
    Variable,
    kernel,
    loop,
    one_plus_power_of_two,
)

_TILE = 128
_GROUP = 12  # units whose sums are in registers at once


def packed(layers: list[tuple[NDArray, NDArray]]) -> tuple[NDArray, NDArray]:
    """Return a table (layers, 1 + inputs, units) with the biases first, and each layer's (units, inputs).

    The sigmoid layers are scaled by −1 / ln 2, so that their sums are the powers of 2 that make e⁻ᶻ.
    """
    shapes = np.array([weight.shape for weight, _ in layers])
    units, inputs = shapes.max(axis=0)
    table = np.zeros((len(layers), 1 + inputs, units + -units % _GROUP), np.float32)
    for own, (weight, bias) in zip(table, layers, strict=True):
        own[: 1 + weight.shape[1], : len(weight)] = np.hstack([bias, weight]).T
    table[:-1] *= -1 / math.log(2)
    return table, shapes


def _sums(
    out: Memory, tile: Memory, table: Memory, pitch: Value, units: Value, inputs: Value, lanes: int
) -> None:
    for first in loop(0, units, _GROUP):
        for n in loop(0, _TILE, lanes):
            sums = [Variable(table.repeat(first + unit, lanes)) for unit in range(_GROUP)]
            for i in loop(inputs):
                x, weights = 1 / tile.load(i * _TILE + n, lanes), table + ((1 + i) * pitch + first)
                for unit, total in enumerate(sums):
                    total.add(weights.repeat(unit, lanes) * x)
            for unit, total in enumerate(sums):
                out.store((first + unit) * _TILE + n, total.value)


def _output(out: Memory, tile: Memory, table: Memory, pitch: Value, inputs: Value, lanes: int) -> None:
    for first in loop(0, _TILE, 8 * lanes):
        sums = {n * lanes: Variable(table.repeat(0, lanes)) for n in range(8)}
        for i in loop(inputs):
            for n, total in sums.items():
                total.add(table.repeat((1 + i) * pitch, lanes) / tile.load(i * _TILE + first + n, lanes))
        for n, total in sums.items():
            out.store(first + n, total.value)


@kernel
def _fill(
    outputs: Memory,
    tiles: Memory,
    high: Memory,
    low: Memory,
    table: Memory,
    shapes: Memory,
    high_rows: Value,
    low_rows: Value,
    layers: Value,
    height: Value,
    pitch: Value,
    *,
    lanes: int,
) -> None:
    """Fill `outputs`. The last three sizes are the table's, and the layers take the two `tiles` in turn."""
    first_units, last = shapes.index(1), layers - 1

    def tile(depth: Value) -> Memory:
        return tiles + depth % 2 * (height + pitch) * _TILE

    for start in loop(0, low_rows, _TILE):
        for row in loop(high_rows):
            for unit in loop(first_units):
                factor = high.repeat(unit * high_rows + row, lanes)
                for n in range(0, _TILE, lanes):
                    at = unit * _TILE + n
                    tiles.store(at, factor * low.load(start * first_units + at, lanes) + 1)
            for depth in loop(last):
                above, units, inputs = tile(depth + 1), shapes.index(2 * depth), shapes.index(2 * depth + 1)
                _sums(above, tile(depth), table + depth * height * pitch, pitch, units, inputs, lanes)
                for at in loop(0, units * _TILE, lanes):
                    above.store(at, one_plus_power_of_two(above.load(at, lanes)))
            out, own = outputs + (row * low_rows + start), table + last * height * pitch
            _output(out, tile(last), own, pitch, shapes.index(2 * last + 1), lanes)


def outputs_from_factors(high: Tensor, low: Tensor, table: NDArray, shapes: NDArray) -> Tensor:
    """Return (high rows, low rows), from a first layer 1 / (1 + high · low) and then the `packed` layers.

    `high` is (units, high rows), and `low` is (units, low rows), which _TILE divides.
    """
    outputs, tiles = low.new_empty(high.shape[1], low.shape[1]), low.new_empty(2, sum(table.shape[1:]), _TILE)
    tiled = low.unflatten(1, (-1, _TILE)).transpose(0, 1).contiguous()
    layers = torch.from_numpy(table), torch.from_numpy(shapes).int()
    _fill(outputs, tiles, high.contiguous(), tiled, *layers, *outputs.shape, *table.shape, lanes=LANES)
    return outputs
