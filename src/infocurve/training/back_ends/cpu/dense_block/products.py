"""The small matrix products of both convolutions, shaped to the CPU's registers."""

from collections.abc import Callable

from infocurve.training.back_ends.cpu.dense_block.planes import LINE
from infocurve.training.back_ends.cpu.vectors import Index, Memory, Value, Variable, loop, spread

GROUP = 12  # output channels that go through a product together


def rows_at_once(lanes: int) -> int:
    """Return how many rows of three sums fit the registers: 32 of 16 lanes, or else 16 of 8."""
    return lanes // 2


def outputs_at_once(lanes: int) -> int:
    """Return how many outputs' weights, and the sums of their gradients, fit the registers."""
    return GROUP * lanes // LINE


def forward_product(
    x: Memory,
    stride: Index,
    weights: Memory,
    channels: Value,
    run: int,
    lanes: int,
    fetch: Callable[..., None],
) -> list[list[Value]]:
    """Multiply a few rows of x by (channels / run, 3 vectors). Each `run` lanes sum to one output."""
    sums = [[Variable(spread(0, lanes)) for _ in range(3)] for _ in range(rows_at_once(lanes))]
    for step in loop((channels + (run - 1)) // run):
        own = [weights.load((3 * step + part) * lanes, lanes) for part in range(3)]
        fetch(step)
        for row, totals in enumerate(sums):
            inputs = (x + row * stride).repeat(step * run, lanes, run)
            for total, weight in zip(totals, own, strict=True):
                total.add(inputs * weight)
    return [[total.value for total in totals] for totals in sums]


def backward_products(
    by_x: Memory,
    by_weights: Memory,
    x: Memory,
    weights: Memory,
    by_y: Memory,
    stride: Index,
    count: Value,
    *,
    adds: bool,
    lanes: int,
    ahead: Memory,
) -> None:
    """Find both gradients of y = x @ weightsᵀ, for `count` rows of one plane and one group of outputs."""
    for first in range(0, GROUP, outputs_at_once(lanes)):
        outputs = range(first, first + outputs_at_once(lanes))
        own = [weights.load(output * lanes, lanes) for output in outputs]
        sums = [Variable(spread(0, lanes)) for _ in outputs]
        for row in loop(count):
            inputs = x.load(row * lanes, lanes)
            total = by_x.load(row * lanes, lanes) if adds or first else spread(-0.0, lanes)  # x + −0 is x
            if not first:
                ahead.prefetch(row * lanes)
                x.prefetch((row + 6) * lanes, level=1)
                by_y.prefetch((row + 6) * stride, level=1)
            for output, weight, each in zip(outputs, own, sums, strict=True):
                slope = (by_y + row * stride).repeat(output, lanes)
                each.add(slope * inputs)
                total += slope * weight
            by_x.store(row * lanes, total)
        for output, each in zip(outputs, sums, strict=True):
            by_weights.add(output * lanes, each.value)
