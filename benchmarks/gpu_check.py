"""Train every model on the CPU and on the GPU, compare the two, and print their speeds."""

import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from benchmarks.blocks import classifier_block, student_block
from infocurve.curvature.stacked import stacked_spectra
from infocurve.data.synthetic import digits, spirals, stamped
from infocurve.data.teacher import Teacher, unpack_bits
from infocurve.devices import choose_device, describe
from infocurve.errors import InputError
from infocurve.studies.curvature.errors import Student, exact_errors
from infocurve.training.classifiers import Classifiers
from infocurve.training.students import Students

CPU = torch.device("cpu")
Work = Callable[[torch.device, torch.dtype], Tensor]


def train(make: Callable[..., Any], steps: int, device: torch.device, dtype: torch.dtype) -> Tensor:
    learner = make(device, dtype)
    for step in range(steps):
        if isinstance(learner, Students):
            learner.observe(step)
        learner.update(step)
    learner.observe(learner.steps)
    return torch.cat([tensor.flatten().double() for tensor in learner.snapshots[-1].values()])


def workloads() -> Iterator[tuple[str, Work]]:
    points, numerals = spirals(3, 50_000, 100), digits(test=100)
    classifiers = [
        *((f"spirals_{name}", "0-99", points, 100) for name in ("tanh", "sigmoid", "relu", "wide_1000")),
        *((f"mnist_{name}", "0-0", numerals, 30) for name in ("tanh", "sigmoid", "relu")),
        *((f"cifar{k}_densenet", "0-0", stamped(k, 32, 128, 10), 2) for k in (10, 100)),
    ]
    for name, seeds, data, steps in classifiers:
        block = classifier_block(seeds, 0.1, extends=name, training={"loss_examples": 10})
        yield f"{name}, {steps} steps", partial(train, partial(Classifiers, block, data), steps)

    block = student_block("0-22", extends="student")
    yield "students, 500 steps", partial(train, partial(Students, block), 500)
    teacher, model = Teacher.draw(block.data, 0), block.model.build(0, (25,), 1)
    rows, shard = teacher.training_rows(50), (0, *teacher.targets(np.arange(2**20, dtype=np.uint32)))

    def exact(device: torch.device, dtype: torch.dtype) -> Tensor:
        student = Student.from_snapshot([tensor.numpy() for tensor in model.state_dict().values()], 2, device)
        return torch.from_numpy(exact_errors([student] * 32, [shard], rows, device))

    def eigenvalues(device: torch.device, dtype: torch.dtype) -> Tensor:
        weights = torch.nn.utils.parameters_to_vector(model.parameters()).detach().numpy()
        parts = weights, unpack_bits(rows, 25), teacher.targets(rows)[1]
        batch = [torch.from_numpy(part)[None].to(device, dtype) for part in parts]
        return stacked_spectra(batch[0], batch[1], batch[2], [25, 20, 12, 7, 1], 2).values[:, :5]

    yield "exact error, 2^25 rows", exact
    yield "student's eigenvalues", eigenvalues


def compare(device: torch.device) -> bool:
    """Answers are compared in float64, where rounding cannot hide a fault; speeds are float32's."""
    print(f"{'':32}{'CPU (s)':>9}{describe(device) + ' (s)':>28}{'difference':>12}")
    passed = True
    for name, work in workloads():
        here, there = (work(each, torch.float64).cpu() for each in (CPU, device))
        difference, seconds = ((here - there).abs().max() / here.abs().max()).item(), []
        for each in CPU, device:
            started = time.perf_counter()
            work(each, torch.float32).cpu()
            seconds.append(time.perf_counter() - started)
        passed &= difference < 1e-4
        print(f"{name:32}{seconds[0]:9.2f}{seconds[1]:28.2f}{difference:12.1e}", flush=True)
    return passed


if __name__ == "__main__":
    try:
        sys.exit(
            None if compare(choose_device("cuda")) else "error: the GPU's answers differ from the CPU's."
        )
    except InputError:
        sys.exit("error: PyTorch sees no GPU here, so there is nothing to check.")
