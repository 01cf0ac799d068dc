"""The top five eigenvalues along 23 teacher–student runs, every 25 steps, to 1e-4 of λ₁.

`tracking` covers only the first four snapshots, since its peers are slow. That is the worst stretch for a
warm start. `tracking_whole` covers all 61, beside a loop written for the purpose, which beats those peers.

PyHessian is left out because it cannot give the answer. It orders by magnitude, and early in these runs
a negative eigenvalue is among the five largest.
"""

from collections.abc import Callable, Iterator
from itertools import pairwise

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse.linalg import LinearOperator
from torch import Tensor, nn

from benchmarks.harness import CPU, Case
from benchmarks.spectrum_peers import Data, autograd_operator, curvlinops_operator, dense, lanczos
from infocurve.curvature.stacked import stacked_spectra
from infocurve.data.teacher import unpack_bits
from infocurve.pipeline.standalone import student_block
from infocurve.training.loop.students import Students

SIZES, SIGMOID_LAYERS = (25, 20, 12, 7, 1), 2
# With a tolerance of 1e-2, or with 12 Lanczos vectors, `eigsh` misses an eigenvalue in some runs.
PEER_TOLERANCE, PEER_BASIS = 1e-3, 20


def cases(device: torch.device = CPU, small: bool = False) -> Iterator[Case]:
    runs = 2 if small else 23
    snapshots, inputs, targets = train(runs, 25 if small else 1_500, device)
    network, loss_fn = nn.Sequential(), nn.MSELoss()
    for depth, shape in enumerate(pairwise(SIZES)):
        network.extend([nn.Linear(*shape), *[nn.Sigmoid()] * (depth < SIGMOID_LAYERS)])

    network.to(device)

    def ours(count: int) -> NDArray:
        found, values = None, []
        for weights in snapshots[:count]:
            found = stacked_spectra(weights, inputs, targets, SIZES, SIGMOID_LAYERS, start=found)
            values.append(found.values)
        return torch.stack(values, dim=1).cpu().numpy()

    def along(run: int, count: int) -> Iterator[tuple[nn.Module, nn.Module, Data]]:
        for weights in snapshots[:count]:
            nn.utils.vector_to_parameters(weights[run], network.parameters())
            yield network, loss_fn, (inputs[run], targets[run, :, None])

    def with_eigsh(operator: Callable[..., LinearOperator], count: int) -> NDArray:
        operators = ((operator(*problem) for problem in along(run, count)) for run in range(runs))
        return np.array([lanczos(of_run, PEER_TOLERANCE, PEER_BASIS)[0] for of_run in operators])

    peers = {
        "curvlinops + eigsh": lambda: with_eigsh(curvlinops_operator, 4),
        "dense eigvalsh": lambda: np.array([[dense(*each) for each in along(run, 4)] for run in range(runs)]),
    }
    yield Case("tracking", lambda: ours(4), peers, agree)
    expert = {"autograd + eigsh": lambda: with_eigsh(autograd_operator, len(snapshots))}
    yield Case("tracking_whole", lambda: ours(len(snapshots)), expert, agree)


def train(runs: int, steps: int, device: torch.device) -> tuple[list[Tensor], Tensor, Tensor]:
    """The pipeline's own runs: each snapshot's weights, and the rows that they were fitted to."""
    block = student_block(f"0-{runs - 1}", extends="student", training={"steps": steps})
    students, snapshots = Students(block, device), []
    for step in range(students.steps + 1):
        students.observe(step)
        if step % 25 == 0:
            snapshots.append(torch.cat([part.flatten(1) for part in students.stack.tensors.values()], dim=1))
        students.update(step)
    rows = [teacher.training_rows(block.data.train) for teacher in students.teachers]
    targets = [teacher.targets(x)[1] for teacher, x in zip(students.teachers, rows, strict=True)]
    return (
        snapshots,
        torch.tensor(unpack_bits(np.stack(rows), SIZES[0])).float().to(device),
        torch.tensor(np.stack(targets)).to(device),
    )


def agree(ours: NDArray, theirs: NDArray) -> None:
    np.testing.assert_array_less(np.abs(ours - theirs) / theirs[..., :1], 1e-4)
