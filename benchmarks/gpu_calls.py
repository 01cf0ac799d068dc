"""`python -m benchmarks.gpu_calls`: how many operators a GPU would be sent, by us and the plain way.

Small work on a GPU waits for Python to launch its kernels, so their number sets its time. It can be counted
on a CPU: the GPU's back ends run there as they are, and the Triton kernel under its interpreter. Views and
bare allocations launch nothing, and are left out. A CUDA graph, which sends a whole step as one call, is not
counted on.

- `lenet`: a step of 100 LeNets, beside a step of each with fused Adam.
- `exact_error`: a shard for a run's 1,502 snapshots, beside one snapshot after another without the kernel.
- `augmentation`: the crop and flip of 128 images, beside torchvision's of one image after another.
"""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
import torch
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

from benchmarks.harness import CPU
from infocurve.data.synthetic import digits, stamped
from infocurve.data.teacher import Teacher
from infocurve.gpu_check.classifiers import CROP_AND_FLIP
from infocurve.pipeline.standalone import classifier_block, student_block
from infocurve.storage.parquet import write_table
from infocurve.studies.curvature.exact_pass import exact_errors
from infocurve.studies.curvature.snapshot import Student
from infocurve.training.back_ends.catalogue import StackedLeNets
from infocurve.training.loop.batches import Batches
from infocurve.training.loop.classifiers import Classifiers
from infocurve.training.loop.inputs import Inputs, batch_order
from infocurve.training.recipes.recipe import Recipe

TABLE = Path("results/gpu_calls.parquet")
TARGETS = {"lenet": 10, "exact_error": 100, "augmentation": 20}  # for plain over ours


class Calls(TorchDispatchMode):
    """Counts the operators that compute or copy."""

    count = 0

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = operator.__name__
        launches_nothing = operator.is_view or name.startswith(
            ("empty", "new_empty", "_unsafe_view", "_record")
        )
        self.count += not launches_nothing
        return operator(*args, **kwargs or {})


def counted(work: Callable[[], Any]) -> tuple[int, Any]:
    """Return the operators that the work sends, and its result."""
    with Calls() as calls:
        result = work()
    return calls.count, result


def lenet(runs: int = 100, batch: int = 16) -> tuple[int, int]:
    """Count the second step, in which nothing is set up. The batch's size changes no count."""
    block = classifier_block(
        f"0-{runs - 1}", extends="mnist_tanh", training={"batch_size": batch, "rate": 1e-3, "min_rate": None}
    )
    data = digits(2 * batch, 8)
    learner = Classifiers(block, data, CPU, back_end=StackedLeNets())
    x, y = torch.from_numpy(data.inputs()[0]), torch.from_numpy(data.y_train).long()
    models = [block.model.build(run, x.shape[1:], 10) for run in range(runs)]
    optimizers = [
        torch.optim.Adam(model.parameters(), block.recipe.rate_in(0), fused=True) for model in models
    ]
    orders = [batch_order(run, 0, len(x)).long().split(batch) for run in range(runs)]

    def plain_step(step: int) -> None:
        for model, optimizer, order in zip(models, optimizers, orders, strict=True):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(x[order[step]]), y[order[step]]).backward()
            optimizer.step()

    learner.update(0)
    plain_step(0)
    (ours, _), (plain, _) = counted(lambda: learner.update(1)), counted(lambda: plain_step(1))
    expected = torch.stack([model.state_dict()["0.weight"] for model in models])
    assert_close(learner.networks.tensors()["0.weight"], expected, rtol=0, atol=1e-3)
    return ours, plain


def exact_error(snapshots: int = 1_502, rows: int = 2**11) -> tuple[int, int]:
    """Count one shard with all the setting up, which a run's 32 shards share. Its size changes no count."""
    block = student_block(extends="student")
    models = (block.model.build(run, (25,), 1) for run in range(snapshots))
    students = [
        Student.from_snapshot([each.numpy() for each in m.state_dict().values()], 2, CPU) for m in models
    ]
    shard = 0, *Teacher.draw(block.data, 0).targets(np.arange(rows, dtype=np.uint32))
    # A GPU has no compiled loops. The interpreter's copies of its arguments stand for the kernel's launch.
    with patch.object(Student, "_compiled", Student._batched):
        (ours, found), (plain, expected) = (
            counted(lambda kernel=kernel: exact_errors(students, [shard], np.array([5]), CPU, kernel=kernel))
            for kernel in (True, False)
        )
    np.testing.assert_allclose(found, expected, rtol=1e-5)
    return ours, plain


def augmentation(batch: int = 128) -> tuple[int, int]:
    """Count one batch. The plain way's random draws stay on the CPU, and are left out."""
    data = stamped(10, 32, batch, 8)
    inputs, augment = Inputs(data.x_train, data.scaling(), CPU), Recipe(augment=CROP_AND_FLIP).augment
    batches, rows = Batches(inputs, 0, batch, batch, augment, 0), batch_order(0, 0, batch)
    (ours, found), (plain, expected) = (
        counted(lambda: batches.at(0, rows, 0)),
        counted(lambda: batches.image_by_image(0)),
    )
    assert torch.equal(found, expected)
    draws, _ = counted(
        lambda: [(int(torch.randint(9, ())), int(torch.randint(9, ())), bool(torch.rand(1) >= 0.5))]
    )
    return ours + 1, plain - batch * draws  # on a GPU, ours also sends the pixels' places


def main() -> None:
    os.environ["TRITON_INTERPRET"] = "1"
    rows = [(case.__name__, *case()) for case in (lenet, exact_error, augmentation)]
    table = pd.DataFrame(rows, columns=["case", "ours", "plain"])
    write_table(table, TABLE)
    table = table.assign(ratio=table["plain"] / table["ours"], target=table["case"].map(TARGETS))
    print(table.to_string(index=False, float_format="{:.1f}".format))


if __name__ == "__main__":
    main()
