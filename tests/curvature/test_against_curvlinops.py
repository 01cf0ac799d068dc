import gzip

import numpy as np
import pytest
import torch
from scipy.sparse.linalg import eigsh
from torch import nn

from infocurve.curvature import spectrum
from infocurve.models.convolutional import lenet5

pytestmark = pytest.mark.real_data


def digits(folder, count):
    images, labels = (
        np.frombuffer(
            gzip.decompress((folder / f"t10k-{name}-ubyte.gz").read_bytes()), np.uint8, offset=header
        )
        for name, header in (("images-idx3", 16), ("labels-idx1", 8))
    )
    return torch.tensor(images.reshape(-1, 1, 28, 28)[:count]) / 255, torch.tensor(labels[:count]).long()


def test_a_trained_lenet_agrees_with_curvlinops_from_any_seed(real_data):
    from curvlinops import GGNLinearOperator, HessianLinearOperator

    torch.manual_seed(0)
    images, labels = digits(real_data / "mnist", 6400)
    model, loss_fn = lenet5(), nn.CrossEntropyLoss()
    optimiser = torch.optim.Adam(model.parameters(), lr=3e-3)
    for inputs, targets in zip(images.split(64), labels.split(64), strict=True):
        optimiser.zero_grad()
        loss_fn(model(inputs), targets).backward()
        optimiser.step()
    data = images[:48], labels[:48]
    assert (model(data[0]).argmax(dim=1) == data[1]).float().mean() > 0.8

    for matrix, peer, seeds in (("hessian", HessianLinearOperator, 10), ("fisher", GGNLinearOperator, 1)):
        operator = peer(model, loss_fn, list(model.parameters()), [data]).to_scipy()
        expected = np.sort(eigsh(operator, 5, which="LA", tol=1e-5, return_eigenvectors=False))[::-1]
        for seed in range(seeds):
            found = spectrum(model, loss_fn, data, matrix=matrix, seed=seed)
            np.testing.assert_allclose(found.values, expected, rtol=1e-3)
