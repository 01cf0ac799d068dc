"""One student's test error over all 2^25 − 50 other rows, against clean and noisy targets held in memory."""

from collections.abc import Iterator

import numpy as np
import torch
from numpy.typing import NDArray

from benchmarks.harness import Case
from infocurve.data.teacher import Teacher
from infocurve.pipeline.standalone import student_block
from infocurve.studies.curvature.exact_pass import exact_errors
from infocurve.studies.curvature.snapshot import Student

BITS, SHARD = 25, 2**20
CHUNK = 2**12  # the fastest of the powers of two for the plain pass


def cases() -> Iterator[Case]:
    block, cpu = student_block(extends="student"), torch.device("cpu")
    teacher, model = Teacher.draw(block.data, run=0), block.model.build(0, (BITS,), 1)
    rows = teacher.training_rows(50)
    starts = range(0, 2**BITS, SHARD)
    shards = [(start, *teacher.targets(np.arange(start, start + SHARD, dtype=np.uint32))) for start in starts]

    def ours() -> NDArray:
        tensors = [tensor.numpy() for tensor in model.state_dict().values()]
        return exact_errors([Student.from_snapshot(tensors, 2, cpu)], shards, rows, cpu)[0]

    @torch.inference_mode()
    def chunked() -> NDArray:
        sums, shifts = torch.zeros(2, dtype=torch.float64), torch.arange(BITS, dtype=torch.int32)
        for start, *targets in shards:
            x = torch.arange(start, start + SHARD, dtype=torch.int32)
            outputs = torch.cat(
                [model(((part[:, None] >> shifts) & 1).float())[:, 0] for part in x.split(CHUNK)]
            )
            squares = (torch.from_numpy(np.stack(targets)) - outputs).square()
            squares[:, [row - start for row in rows.tolist() if start <= row < start + SHARD]] = 0
            sums += squares.sum(dim=1)
        return sums.numpy() / (2**BITS - len(rows))

    def agree(our: NDArray, their: NDArray) -> None:
        np.testing.assert_allclose(our, their, rtol=1e-5)

    yield Case("exact_error", ours, {"chunked forward pass": chunked}, agree)
