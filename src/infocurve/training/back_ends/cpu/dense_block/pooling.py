"""The unit that ends a block: normalisation, ReLU and the mean of each 2×2 window."""

from collections.abc import Iterator

from infocurve.training.back_ends.cpu.dense_block.planes import Rectifier
from infocurve.training.back_ends.cpu.vectors import Memory, Value, kernel, least, loop, whole


def _windows(top: Value, width: Value, lanes: int) -> Iterator[tuple[Value, list[Value]]]:
    """Loop over the 2×2 windows of two lines of pixels. Yield each one's number, and where its pixels are."""
    for column in loop(width // 2):
        corner = (top + 2 * column) * lanes
        places = [corner + line * width * lanes + right * lanes for line in range(2) for right in range(2)]
        yield top // 4 + column, places


@kernel
def pool(
    rows: Memory, x: Memory, norm: Memory, pixels: Value, width: Value, channels: Value, *, lanes: int
) -> None:
    """Fill `rows` with the mean of each 2×2 window."""
    for first in loop(0, pixels, 8 * width):
        for channel in loop(0, channels, lanes):
            plane, rectified = x + channel * pixels, Rectifier(norm, channels, channel, lanes)
            for top in loop(first, least(first + 8 * width, pixels), 2 * width):
                for window, places in _windows(top, width, lanes):
                    a, b, c, d = (rectified(plane, at) for at in places)
                    for at in places:
                        plane.prefetch(at + pixels * lanes)
                    rows.store(window * whole(channels, lanes) + channel, (a + b + (c + d)) * 0.25)


@kernel
def pool_backward(
    by_x: Memory,
    by_norm: Memory,
    by_rows: Memory,
    x: Memory,
    norm: Memory,
    pixels: Value,
    width: Value,
    channels: Value,
    *,
    lanes: int,
) -> None:
    """Fill `by_x`, to which the block's other units then add."""
    for first in loop(0, pixels, 32 * width):
        for channel in loop(0, channels, lanes):
            planes = by_x + channel * pixels, x + channel * pixels
            with Rectifier(norm, channels, channel, lanes).backward(by_norm, adds=False) as pull_back:
                for top in loop(first, least(first + 32 * width, pixels), 2 * width):
                    for window, places in _windows(top, width, lanes):
                        share = by_rows.load(window * whole(channels, lanes) + channel, lanes) * 0.25
                        for at in places:
                            pull_back(*planes, at, share)
