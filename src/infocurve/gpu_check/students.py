"""The second paper's work on a GPU, beside the CPU's: training, the exact pass, and eigenvalues."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn

from infocurve.curvature.stacked import stacked_spectra
from infocurve.data.teacher import Teacher, unpack_bits
from infocurve.gpu_check.classifiers import weights_of
from infocurve.gpu_check.comparisons import COMPUTED, Comparison
from infocurve.pipeline.standalone import student_block
from infocurve.studies.curvature.errors import Student, exact_errors
from infocurve.training.loop.students import Students


def of_students(small: bool) -> Iterator[Comparison]:
    """Yield the comparisons."""
    bits = 12 if small else 25
    block = student_block("0-1" if small else "0-22", extends="student", data={"bits": bits})
    teacher, model = Teacher.draw(block.data, 0), block.model.build(0, (bits,), 1)
    rows, shard = teacher.training_rows(50), 2 ** min(bits, 20)

    def descend(device: torch.device) -> Tensor:
        students = Students(block, device)
        start = weights_of(students.stack.tensors)
        for step in range(200):
            students.observe(step)
            students.update(step)
        return weights_of(students.stack.tensors) - start

    def exact(device: torch.device) -> Tensor:
        student = Student.from_snapshot([tensor.numpy() for tensor in model.state_dict().values()], 2, device)
        inputs = np.arange(2**bits, dtype=np.uint32).reshape(-1, shard)
        shards = ((int(x[0]), *teacher.targets(x)) for x in inputs)
        return torch.from_numpy(exact_errors([student], shards, rows, device))

    def eigenvalues(device: torch.device) -> Tensor:
        parts = nn.utils.parameters_to_vector(model.parameters()).detach().numpy(), unpack_bits(rows, bits)
        weights, x, y = (
            torch.tensor(part)[None].to(device, torch.float32) for part in (*parts, teacher.targets(rows)[1])
        )
        return stacked_spectra(weights, x, y, [bits, 20, 12, 7, 1], 2).values[:, :5]

    yield Comparison("students", descend, COMPUTED, repeats=True)
    yield Comparison(f"exact error, 2^{bits} rows", exact, 1e-5, repeats=True)
    yield Comparison("students' eigenvalues", eigenvalues, COMPUTED)
