"""The exact pass: students' squared errors, summed over every row of a teacher's shards."""

import logging
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from infocurve.storage.atomic import atomic
from infocurve.studies.curvature.snapshot import Student

log = logging.getLogger(__name__)
# From a shard's first input, clean targets, noise and training rows, to each student's Σr² and Σrz, where r
# is the residual against the clean target and z the noise.
ShardSums = Callable[[int, Tensor, Tensor, Tensor], Tensor]
_STUDENTS_AT_ONCE = 2**11  # in the kernel, whose tables take half a megabyte for each
_AGREEMENT = 1e-4  # between the kernel's sums and the plain ones, relative to Σr² + Σz²


def exact_errors(
    students: list[Student],
    shards: Iterable[tuple[int, NDArray, NDArray]],
    rows: NDArray,
    device: torch.device,
    checkpoint: Path | None = None,
    kernel: bool | None = None,
) -> NDArray:
    """Return (students, 2): the mean squared errors against clean and noisy targets, on all rows but `rows`.

    The sums so far are kept in `checkpoint` after each shard, and a later call goes on from there. The
    Triton `kernel` is by default tried on a GPU. If it is True, a kernel that cannot be used is an error.
    """
    sums, done = torch.zeros(len(students), 2, dtype=torch.float64, device=device), 0
    if checkpoint and checkpoint.exists():
        with np.load(checkpoint) as saved:
            sums, done = torch.from_numpy(saved["sums"]).to(device), int(saved["done"])
        log.info("Resuming from input %d.", done)
    shard_sums: ShardSums = partial(plain_sums, students)
    if kernel or (kernel is None and device.type == "cuda"):
        shard_sums = _CheckedKernel(students, is_required=bool(kernel))
    count = 0
    for start, clean, noisy in shards:
        seen = torch.from_numpy(rows[(rows >= start) & (rows < start + len(clean))].astype(np.int64) - start)
        count += len(clean) - len(seen)
        if start < done:
            continue
        targets, seen = torch.tensor(clean, device=device), seen.to(device)
        noise = torch.tensor(noisy - clean, device=device).index_fill_(0, seen, 0)
        squares, products = shard_sums(start, targets, noise, seen).unbind(dim=1)
        sums[:, 0] += squares
        sums[:, 1] += squares - 2 * products + _sum_of_squares(noise)
        if checkpoint:
            with atomic(checkpoint) as scratch:
                np.savez(scratch, sums=sums.cpu().numpy(), done=start + len(clean))
    return np.asarray(sums.cpu().numpy() / count)


def plain_sums(students: list[Student], start: int, targets: Tensor, noise: Tensor, seen: Tensor) -> Tensor:
    """Return the `ShardSums`, one student after another."""
    sums = torch.empty(len(students), 2, dtype=torch.float64, device=targets.device)
    for own, student in zip(sums, students, strict=True):
        residuals = student.on_range(start, len(targets)).sub_(targets).index_fill_(0, seen, 0)
        own[0], own[1] = _sum_of_squares(residuals), torch.dot(residuals, noise)
    return sums


def _sum_of_squares(values: Tensor) -> Tensor:
    """Return it in one pass. Single precision is enough for a few hundred terms at a time."""
    return torch.linalg.vector_norm(values.view(-1, 256), dim=1).double().square().sum()


class _CheckedKernel:
    """The `ShardSums` from the Triton kernel, if it runs here and its first answer is the plain one's."""

    def __init__(self, students: list[Student], is_required: bool) -> None:
        self._students, self._is_required = students, is_required
        self._parts: list[ShardSums] = []  # of the students, once they have passed

    def __call__(self, *shard: Any) -> Tensor:
        if self._parts:
            return torch.cat([part(*shard) for part in self._parts])
        try:
            return self._first(*shard)
        except Exception as error:  # Triton has many ways to fail without a C compiler, or on an old card
            if self._is_required:
                raise
            said = str(error).partition("\n")[0] or type(error).__name__
            log.warning("the exact test error goes on more slowly, without its Triton kernel: %s", said)
        self._parts = [partial(plain_sums, self._students)]
        return self(*shard)

    def _first(self, start: int, targets: Tensor, noise: Tensor, seen: Tensor) -> Tensor:
        from infocurve.studies.curvature.triton_sums import LOW_ROWS, WIDEST, KernelSums

        layers = [student.layers for student in self._students]
        widths = [len(weight) for weight, _ in layers[0]]
        if len(widths) != 3 or max(widths) > WIDEST or len(targets) % LOW_ROWS:
            self._parts = [partial(plain_sums, self._students)]
            return self(start, targets, noise, seen)

        firsts = range(0, len(layers), _STUDENTS_AT_ONCE)
        self._parts = [KernelSums(layers[first : first + _STUDENTS_AT_ONCE]) for first in firsts]
        sums, tried = self(start, targets, noise, seen), [0, len(layers) // 2]
        plain = plain_sums([self._students[each] for each in tried], start, targets, noise, seen)
        # A student that has diverged has NaN either way.
        scale = plain[:, :1] + _sum_of_squares(noise)
        if not torch.allclose(sums[tried] / scale, plain / scale, rtol=0, atol=_AGREEMENT, equal_nan=True):
            raise RuntimeError("its sums differ from the plain ones.")
        return sums
