"""How often the students' solver would wait for a GPU, counted on the CPU."""

from collections import Counter

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from infocurve.curvature.stacked import stacked_spectra

SIZES = (25, 20, 12, 7, 1)
READS = {"__bool__", "__int__", "__float__", "__index__", "item", "tolist", "cpu", "numpy"}
# Their result's shape depends on the values, or they check for an error on the host.
CHECKS = {
    "nonzero",
    "unique",
    "masked_select",
    "linalg_eigh",
    "linalg_cholesky",
    "linalg_solve",
    "linalg_inv",
}


class Waits(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.count = Counter()

    def __torch_function__(self, func, types, args=(), kwargs=None):
        name = func.__name__
        by_mask = name.endswith("etitem__") and isinstance(args[1], Tensor) and args[1].dtype == torch.bool
        if name in READS | CHECKS or by_mask:
            self.count[name] += 1
        return func(*args, **kwargs or {})


def track(snapshots=3):
    torch.manual_seed(0)
    weights = torch.empty(20, 871).uniform_(-0.8, 0.8)
    data, found, results = (torch.randint(2, (20, 50, 25)), torch.randn(20, 50)), None, []
    with Waits() as waits:
        for _ in range(snapshots):
            found = stacked_spectra(weights, *data, SIZES, 2, above=torch.ones(20), start=found)
            weights = weights + 0.01 * torch.randn_like(weights)
            results.append(found)
    return waits.count, results


def test_an_iteration_waits_for_its_eigenvalues_its_basis_and_its_verdict_and_for_little_else():
    waits, _ = track()
    iterations = waits["linalg_eigh"]
    assert 0 < iterations < 80
    assert waits.total() <= 4.1 * iterations
