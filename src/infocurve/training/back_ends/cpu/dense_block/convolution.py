"""The unit that makes new features: normalisation, ReLU and a 3×3 convolution by Winograd's method."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

from infocurve.training.back_ends.cpu.dense_block import winograd
from infocurve.training.back_ends.cpu.dense_block.planes import (
    LINE,
    Planes,
    Rectifier,
    add_moments,
    corrector,
)
from infocurve.training.back_ends.cpu.dense_block.products import (
    GROUP,
    backward_products,
    forward_product,
    outputs_at_once,
    rows_at_once,
)
from infocurve.training.back_ends.cpu.dense_block.winograd import POINTS, on_both_axes
from infocurve.training.back_ends.cpu.vectors import (
    Memory,
    Value,
    first_lanes,
    kernel,
    least,
    loop,
    shuffle,
    spread,
    where,
    whole,
)

SLAB = 160  # input channels that go forward together: their weights and tiles fit the second-level cache
TILES = 64  # tiles that go backward together


@dataclass(frozen=True)
class _Images:
    """A few images that are convolved together. Their outputs are *framed* by one more pixel."""

    first: Value  # pixel of the batch
    count: Value
    height: Value
    width: Value

    @classmethod
    def loop(cls, pixels: Value, height: Value, width: Value, together: Value) -> Iterator["_Images"]:
        for first in loop(0, pixels, together * height * width):
            yield cls(first, least((pixels - first) // (height * width), together), height, width)

    @property
    def pixels(self) -> Value:
        return self.count * self.height * self.width

    @property
    def framed_pixels(self) -> Value:
        return self.count * (self.height + 2) * (self.width + 2)

    def pairs(self) -> Iterator[tuple[Value, Value]]:
        """Loop over the pixels. Yield each one's number among these images, without the frames and with."""
        for image in loop(self.count):
            for line in loop(self.height):
                start = (image * (self.height + 2) + line + 1) * (self.width + 2) + 1
                for column in loop(self.width):
                    yield (image * self.height + line) * self.width + column, start + column


def _evaluated(tile: Memory, width: Value, rectified: Rectifier, lanes: int) -> Iterator[Value]:
    """Yield a tile's value at each point."""

    def read(row: int, column: int) -> Value:
        return rectified(tile + row * width * lanes, column * lanes)

    return (value for _, _, value in on_both_axes(winograd.evaluate, 4, read))


def points_at_once(lanes: int) -> int:
    """Return how many points, each with a GROUP of outputs and two channels, fill three vectors."""
    return lanes // 8


def _store_abreast(at_points: Memory, stride: int, values: Iterator[Value], lanes: int) -> None:
    """Store the values as (points / abreast, channels / 2, abreast, 2)."""
    abreast = points_at_once(lanes)
    picks = [
        point * lanes + pair + odd for pair, point, odd in product(range(0, lanes, 2), range(abreast), (0, 1))
    ]
    for place, few in enumerate(zip(*[values] * abreast, strict=True)):
        at_points.store(place * stride, shuffle(few[0], few[-1], picks))


def _sum_pairs(vectors: list[Value], lanes: int) -> list[Value]:
    """Turn three vectors (GROUP, abreast, 2) into a line for each point: 12 sums, and then 4 zeros."""
    halves, abreast = [(vectors[0], vectors[1]), (vectors[2], spread(0, lanes))], points_at_once(lanes)
    even, odd = range(0, 2 * lanes, 2), range(1, 2 * lanes, 2)
    a, b = (shuffle(*half, even) + shuffle(*half, odd) for half in halves)
    return [shuffle(a, b, range(point, 2 * lanes, abreast)) for point in range(abreast)]


def _multiply_at_points(
    sums: Memory,
    at_points: Memory,
    stride: int,
    weights: Memory,
    padded: Value,
    channels: Value,
    ahead: Memory,
    pixels: Value,
    lanes: int,
) -> None:
    """Fill `sums`, (tiles, POINTS, LINE), and meanwhile fetch as many tiles from the planes `ahead`."""
    abreast, steps = points_at_once(lanes), lanes // 2  # the product's steps in one plane
    for place in loop(POINTS // abreast):

        def fetch(step: Value, place: Value = place) -> None:
            ahead.prefetch(step // steps * pixels * lanes + (place * steps + step % steps) * (lanes**2 // 16))

        x, own = at_points + place * stride, weights + place * padded * (abreast * GROUP)
        products = forward_product(x, SLAB * abreast, own, channels * abreast, 2 * abreast, lanes, fetch)
        for row, vectors in enumerate(products):
            for point, line in enumerate(_sum_pairs(vectors, lanes)):
                (sums + place * (abreast * LINE)).store((row * POINTS + point) * LINE, line)


@kernel
def convolve_3x3(
    y: Memory,
    moments: Memory,
    framed: Memory,
    scratch: Memory,
    x: Memory,
    norm: Memory,
    weights: Memory,
    corners: Memory,
    pixels: Value,
    height: Value,
    width: Value,
    together: Value,
    channels: Value,
    start: Value,
    stop: Value,
    room: Value,
    *,
    groups: int,
    lanes: int,
    training: bool,
) -> None:
    """Fill channels `start` to `stop` of y, and the rest of their last plane with 0.

    `weights` is (groups, POINTS / abreast, channels / 2, GROUP, abreast, 2): even and odd channels are
    summed apart, so that 12 outputs fill whole vectors. `corners` is (tiles of `together` images, 2): each
    one's first pixel, without frames and with. `framed` is scratch for their outputs, and `scratch` holds
    POINTS × rows × (SLAB + 2 lines).
    """
    inputs, results, padded = Planes(x, pixels, lanes), Planes(y, pixels, lanes), whole(channels, lanes)
    rows, abreast, depth = rows_at_once(lanes), points_at_once(lanes), groups * GROUP + LINE - GROUP
    stride, sums, at_points = rows * SLAB * abreast + LINE, scratch, scratch + rows * POINTS * LINE
    slabs = whole(channels, SLAB) // SLAB
    slab = whole((channels + slabs - 1) // slabs, LINE)
    for images in _Images.loop(pixels, height, width, together):
        tiles = images.pixels // 16
        for at in loop(0, images.framed_pixels * depth, lanes):
            framed.store(at, spread(0, lanes))
        for low in loop(0, channels, slab):
            count = least(channels - low, slab)
            for first in loop(0, tiles, rows):
                for channel in loop(0, count, lanes):
                    rectified = Rectifier(norm, channels, low + channel, lanes)
                    for row in loop(rows):
                        corner = images.first + corners.index(2 * least(first + row, tiles - 1))
                        tile = inputs.at(low + channel, corner)
                        target = at_points + (row * SLAB + channel) * abreast
                        _store_abreast(target, stride, _evaluated(tile, width, rectified, lanes), lanes)
                # After the last tiles come the next slab's first, or else the next images'.
                later = inputs.at(low + slab, images.first).only_if(
                    low + slab < channels, inputs.at(0, images.first + images.pixels)
                )
                ahead = inputs.at(low, images.first + 16 * (first + rows)).only_if(
                    first + rows < tiles, later
                )
                for group in loop(groups):
                    own = weights + (group * POINTS * padded + low * abreast) * GROUP
                    _multiply_at_points(sums, at_points, stride, own, padded, count, ahead, pixels, lanes)
                    for row in loop(least(tiles - first, rows)):
                        for part in loop(0, LINE, lanes):
                            source = sums + (row * POINTS * LINE + part)
                            target = framed + (
                                corners.index(2 * (first + row) + 1) * depth + group * GROUP + part
                            )
                            _interpolate_tile(target, (width + 2) * depth, depth, source, lanes)
        for channel in loop(start // lanes * lanes, stop, lanes):
            plane = results.at(channel, images.first)
            older, filled = (first_lanes(limit - channel, lanes) for limit in (start, stop))
            for pixel, in_frame in images.pairs():
                new = where(filled, framed.load(in_frame * depth + channel - start, lanes), 0)
                plane.store(pixel * lanes, where(older, plane.load(pixel * lanes, lanes), new))
            if training:
                add_moments(moments + channel, room, plane, images.pixels, lanes)


def _interpolate_tile(target: Memory, down: Value, right: int, at_points: Memory, lanes: int) -> None:
    def read(row: int, column: int) -> Value:
        return at_points.load((6 * row + column) * LINE, lanes)

    for row, column, value in on_both_axes(winograd.interpolate, 6, read):
        (target + row * down).add(column * right, value)


def _transform_gradient(
    at_points: Memory, stride: int, source: Memory, down: Value, right: Value, lanes: int
) -> None:
    def read(row: int, column: int) -> Value:
        return source.load(row * down + column * right, lanes)

    for row, column, value in on_both_axes(winograd.interpolate_transposed, 6, read):
        at_points.store((6 * row + column) * stride, value)


def _by_pixel(at_points: Memory, stride: int, width: Value, lanes: int) -> Iterator[tuple[Value, Value]]:
    """Yield where each pixel of a tile is, and its gradient."""

    def read(row: int, column: int) -> Value:
        at_points.prefetch((6 * row + column) * stride + lanes, level=1)
        return at_points.load((6 * row + column) * stride, lanes)

    for row, column, value in on_both_axes(winograd.evaluate_transposed, 6, read):
        yield row * width * lanes + column * lanes, value


@kernel
def convolve_3x3_backward(
    by_x: Memory,
    by_norm: Memory,
    by_weights: Memory,
    framed: Memory,
    scratch: Memory,
    by_y: Memory,
    y: Memory,
    correction: Memory,
    x: Memory,
    norm: Memory,
    weights: Memory,
    corners: Memory,
    pixels: Value,
    height: Value,
    width: Value,
    together: Value,
    channels: Value,
    start: Value,
    stop: Value,
    room: Value,
    *,
    groups: int,
    adds: bool,
    lanes: int,
) -> None:
    """Add to the gradients. `weights` is (channels / lanes, groups, POINTS, GROUP, lanes).

    `framed` is zeros, for the planes that hold channels `start` to `stop` of y. `scratch` holds
    (groups + 2) × POINTS × (TILES + 1) lines.
    """
    inputs, by_inputs, results, by_results = (Planes(each, pixels, lanes) for each in (x, by_x, y, by_y))
    low, stride, by_stride = start // lanes * lanes, TILES * lanes + LINE, (TILES + 1) * LINE
    depth, by_points, at_points = whole(stop, lanes) - low, scratch, scratch + groups * POINTS * by_stride
    # A product that reads its inputs only once may overwrite them.
    by_at_points = at_points if groups * GROUP == outputs_at_once(lanes) else at_points + POINTS * stride
    for images in _Images.loop(pixels, height, width, together):
        for channel in loop(low, stop, lanes):
            corrected = corrector(correction + channel, room, lanes)
            planes = by_results.at(channel, images.first), results.at(channel, images.first)
            for pixel, in_frame in images.pairs():
                framed.store(in_frame * depth + channel - low, corrected(*planes, pixel * lanes))
                for plane in planes:
                    plane.prefetch(pixel * lanes + 32 * LINE)
        for first in loop(0, images.pixels // 16, TILES):
            count, own_corners = least(images.pixels // 16 - first, TILES), corners + 2 * first
            for tile in loop(count):
                for group in loop(groups):
                    for part in loop(0, LINE, lanes):
                        source = framed + (
                            own_corners.index(2 * tile + 1) * depth + start - low + group * GROUP + part
                        )
                        target = by_points + (group * POINTS * by_stride + tile * LINE + part)
                        _transform_gradient(target, by_stride, source, (width + 2) * depth, depth, lanes)
            for channel in loop(0, channels, lanes):
                plane, by_plane = inputs.at(channel, images.first), by_inputs.at(channel, images.first)
                rectifier = Rectifier(norm, channels, channel, lanes)
                for tile in loop(count):
                    inside = plane + own_corners.index(2 * tile) * lanes
                    for place, value in enumerate(_evaluated(inside, width, rectifier, lanes)):
                        at_points.store(place * stride + tile * lanes, value)
                        at_points.prefetch(place * stride + (tile + 1) * lanes, level=1)
                later = (plane + pixels * lanes).only_if(
                    channel + lanes < channels, inputs.at(0, images.first + 16 * count)
                )
                for point in loop(POINTS):
                    ahead = by_plane.only_if(point % 2 < 1, later) + (16 * first + point // 2 * count) * lanes
                    by_own, own = by_at_points + point * stride, at_points + point * stride
                    for each in range(groups):
                        at = (channel * groups + each * lanes) * POINTS * GROUP + point * GROUP * lanes
                        backward_products(
                            *(by_own, by_weights + at, own, weights + at),
                            *(by_points + (each * POINTS + point) * by_stride, LINE, count),
                            adds=each > 0,
                            lanes=lanes,
                            ahead=ahead,
                        )
                with rectifier.backward(by_norm, adds) as pull_back:
                    for tile in loop(count):
                        corner = own_corners.index(2 * tile) * lanes
                        for at, gradient in _by_pixel(by_at_points + tile * lanes, stride, width, lanes):
                            pull_back(by_plane + corner, plane + corner, at, gradient)
