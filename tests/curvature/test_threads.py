import numpy as np
import pytest
import torch
from threadpoolctl import ThreadpoolController
from torch import nn

from infocurve.curvature import spectrum
from infocurve.curvature.operators import matrix, threads


@pytest.fixture
def two_threads():
    before = torch.get_num_threads()
    with ThreadpoolController().limit(limits=2):
        torch.set_num_threads(2)
        yield
        torch.set_num_threads(before)


@pytest.mark.parametrize(("small_bytes", "expected"), [(matrix.SMALL_BYTES, 1), (2000, 2)])
def test_only_small_work_runs_on_one_thread(small_bytes, expected, two_threads, monkeypatch):
    monkeypatch.setattr(matrix, "SMALL_BYTES", small_bytes)
    eigh, pools, seen = np.linalg.eigh, threads._pools(), set()

    def noting(values):
        seen.update([torch.get_num_threads(), *(each["num_threads"] for each in pools.info())])
        return eigh(values)

    monkeypatch.setattr(np.linalg, "eigh", noting)
    # The weights alone are small in both cases, and the activations decide.
    model, data = (
        nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 1)),
        (torch.randn(200, 3), torch.ones(200, 1)),
    )
    spectrum(model, nn.MSELoss(), data, k=1)
    assert seen == {expected}
    assert torch.get_num_threads() == 2
