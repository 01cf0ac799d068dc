"""The exact pass on a GPU: one Triton kernel for all of a run's snapshots, which writes nothing but sums.

It takes students with two sigmoid layers. As in `Student.on_range`, the first layer comes from two small
tables, one for the inputs' low bits and one for their high bits.
"""

from collections.abc import Sequence

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.nn.functional import pad

LOW_ROWS = 2**11
WIDEST = 64  # units in a layer, whose values must fit in registers
_LEAST_SIDE = 16  # of a matrix that Triton multiplies


@triton.jit
def _sums(
    out: tl.tensor,
    high: tl.tensor,
    low: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    last_weight: tl.tensor,
    last_bias: tl.tensor,
    targets: tl.tensor,
    noise: tl.tensor,
    HIGHS: tl.constexpr,
    LOWS: tl.constexpr,
    ROWS: tl.constexpr,
    FIRST: tl.constexpr,
    SECOND: tl.constexpr,
) -> None:
    """Sum over ROWS values of the low bits and all of the high ones, for one student."""
    part, student = tl.program_id(0), tl.program_id(1)
    rows, first, second = part * ROWS + tl.arange(0, ROWS), tl.arange(0, FIRST), tl.arange(0, SECOND)
    low_factors = tl.load(low + (student * LOWS + rows[:, None]) * FIRST + first)
    w = tl.load(weight + (student * FIRST + first[:, None]) * SECOND + second)
    b = tl.load(bias + student * SECOND + second)
    v = tl.load(last_weight + student * SECOND + second)
    c = tl.load(last_bias + student)
    squares, products = tl.zeros([ROWS], tl.float32), tl.zeros([ROWS], tl.float32)
    for each in range(HIGHS):
        hidden = 1 / (1 + low_factors * tl.load(high + (student * HIGHS + each) * FIRST + first)[None, :])
        # Three TF32 products have float32's accuracy. One alone is off by 4e-4.
        hidden = tl.sigmoid(tl.dot(hidden, w, input_precision="tf32x3") + b[None, :])
        target = tl.load(targets + each * LOWS + rows)
        residual = tl.where(target == target, tl.sum(hidden * v[None, :], 1) + c - target, 0)
        squares += residual * residual
        products += residual * tl.load(noise + each * LOWS + rows)
    place = out + (student * tl.num_programs(0) + part) * 2
    tl.store(place, tl.sum(squares.to(tl.float64)))
    tl.store(place + 1, tl.sum(products.to(tl.float64)))


class KernelSums:
    """A function of one shard, which returns each student's Σr² and Σrz as (students, 2).

    r is the residual against the clean target, and z the noise.
    """

    def __init__(self, students: Sequence[Sequence[tuple[Tensor, Tensor]]]) -> None:
        """Each student is three layers, each a weight (outputs, inputs) and a bias (outputs, 1)."""
        (self._weight, bias_1), (weight_2, bias_2), (weight_3, bias_3) = (
            [torch.stack(same) for same in zip(*layer, strict=True)] for layer in zip(*students, strict=True)
        )
        self._bias = bias_1.mT
        self._first, self._second = (
            max(_LEAST_SIDE, triton.next_power_of_2(each.shape[1])) for each in (self._weight, weight_2)
        )
        # A unit that is only padding has no weight in the next layer.
        more_first, more_second = self._first - weight_2.shape[2], self._second - weight_2.shape[1]
        later_layers = (
            pad(weight_2.mT, (0, more_second, 0, more_first)),
            pad(bias_2[..., 0], (0, more_second)),
            pad(weight_3[:, 0], (0, more_second)),
            bias_3,
        )
        self._later_layers = [each.contiguous() for each in later_layers]
        self._low = self._factors(torch.arange(LOW_ROWS, device=bias_1.device), 0)

    def __call__(self, start: int, targets: Tensor, noise: Tensor, seen: Tensor) -> Tensor:
        """Sum over the inputs from `start` on, but for those at `seen`. LOW_ROWS divides their number."""
        device, students = targets.device, len(self._weight)
        high = self._factors(torch.arange(start, start + len(targets), LOW_ROWS, device=device), self._bias)
        # Triton's interpreter, which runs this on a CPU, pays for each program and not for its size.
        rows = LOW_ROWS if device.type == "cpu" else 64
        out = torch.empty(students, LOW_ROWS // rows, 2, dtype=torch.float64, device=device)
        known = targets.index_fill(0, seen, torch.nan)
        sizes = high.shape[1], LOW_ROWS, rows, self._first, self._second
        launch = _sums[LOW_ROWS // rows, students]
        launch(out, high, self._low, *self._later_layers, known, noise, *sizes, num_warps=4)
        return out.sum(dim=1)

    def _factors(self, inputs: Tensor, bias: Tensor | int) -> Tensor:
        """Return e⁻ᶻ of the first layer's sums z, as (students, inputs, units)."""
        _, units, width = self._weight.shape
        bits = ((inputs[:, None] >> torch.arange(width, device=inputs.device)) & 1).float()
        return pad((-(bits @ self._weight.mT + bias)).exp(), (0, self._first - units)).contiguous()
