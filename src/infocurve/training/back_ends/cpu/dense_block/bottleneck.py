"""A bottleneck unit: normalisation, ReLU and a 1×1 convolution."""

from infocurve.training.back_ends.cpu.dense_block.planes import (
    PIXELS,
    Planes,
    Rectifier,
    add_moments,
    corrected_rows,
)
from infocurve.training.back_ends.cpu.dense_block.products import (
    GROUP,
    backward_products,
    forward_product,
    rows_at_once,
)
from infocurve.training.back_ends.cpu.vectors import Memory, Value, kernel, least, loop, whole


@kernel
def convolve_1x1(
    y: Memory,
    moments: Memory,
    rectified_rows: Memory,
    x: Memory,
    norm: Memory,
    weights: Memory,
    pixels: Value,
    channels: Value,
    outputs: Value,
    *,
    lanes: int,
    training: bool,
) -> None:
    """Fill y. `weights` is (outputs / 3 vectors, channels, 3 vectors). `rectified_rows` is scratch."""
    inputs, results = Planes(x, pixels, lanes), Planes(y, pixels, lanes)
    rows, stride = rows_at_once(lanes), whole(channels, lanes)
    for first in loop(0, pixels, PIXELS):
        count = least(pixels - first, PIXELS)
        for pixel in loop(first, first + count, rows):
            for channel in loop(0, channels, lanes):
                rectified, plane = Rectifier(norm, channels, channel, lanes), inputs.at(channel, pixel)
                for row in range(rows):
                    rectified_rows.store(row * stride + channel, rectified(plane, row * lanes))

            def fetch(step: Value, pixel: Value = pixel) -> None:
                inputs.at(step // lanes * lanes, pixel + 2 * rows).prefetch(step % lanes * rows)

            for output in loop(0, outputs, 3 * lanes):
                sums = forward_product(
                    rectified_rows, stride, weights + output * stride, channels, 1, lanes, fetch
                )
                for part in range(3):
                    plane = results.at(output + part * lanes, pixel)
                    for row in range(rows):
                        plane.store(row * lanes, sums[row][part])
                        plane.prefetch((2 * rows + row) * lanes)
        if training:
            for output in loop(0, outputs, lanes):
                add_moments(moments + output, outputs, results.at(output, first), count, lanes)


@kernel
def convolve_1x1_backward(
    by_x: Memory,
    by_norm: Memory,
    by_weights: Memory,
    scratch: Memory,
    by_y: Memory,
    y: Memory,
    correction: Memory,
    x: Memory,
    norm: Memory,
    weights: Memory,
    pixels: Value,
    channels: Value,
    *,
    outputs: int,
    lanes: int,
) -> None:
    """Add to the gradients.

    `weights` is (channels / lanes, outputs, lanes), and `scratch` holds PIXELS × (outputs + 2 vectors).
    """
    inputs, by_inputs, results, by_results = (Planes(each, pixels, lanes) for each in (x, by_x, y, by_y))
    rectified, by_rectified, by_rows = (scratch + part * PIXELS * lanes for part in range(3))
    for first in loop(0, pixels, PIXELS):
        count = least(pixels - first, PIXELS)
        corrected_rows(by_rows, by_results, results, correction, outputs, outputs, first, count)
        for channel in loop(0, channels, lanes):
            plane, by_plane = inputs.at(channel, first), by_inputs.at(channel, first)
            rectifier = Rectifier(norm, channels, channel, lanes)
            for at in loop(0, count * lanes, lanes):
                rectified.store(at, rectifier(plane, at))
            ahead = [
                by_plane,
                inputs.at(channel + lanes, first).only_if(
                    channel + lanes < channels, inputs.at(0, first + PIXELS)
                ),
                *(each.at(channel % outputs, first + PIXELS) for each in (results, by_results)),
            ]
            for group, output in enumerate(range(0, outputs, GROUP)):
                at = channel * outputs + output * lanes
                backward_products(
                    *(by_rectified, by_weights + at, rectified, weights + at),
                    *(by_rows + output, outputs, count),
                    adds=group > 0,
                    lanes=lanes,
                    ahead=ahead[group % 4],
                )
            with rectifier.backward(by_norm, adds=True) as pull_back:
                for at in loop(0, count * lanes, lanes):
                    pull_back(by_plane, plane, at, by_rectified.load(at, lanes))
