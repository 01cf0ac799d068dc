"""The compiled loops in float32, whose exponential is their own. Training's tests follow them in float64."""

import copy

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from infocurve.models.convolutional import lenet5
from infocurve.models.mlp import mlp
from infocurve.training.back_ends.cpu.lenet import FusedLeNet
from infocurve.training.back_ends.cpu.mlp import exp
from infocurve.training.back_ends.ensembles import CompiledEnsemble
from infocurve.training.loop.inputs import Inputs
from infocurve.training.recipes.recipe import Recipe


def test_the_exponential_is_right_to_a_few_roundings():
    x = np.linspace(-87, 88, 50_001, dtype=np.float32)
    np.testing.assert_allclose([exp(each) for each in x], np.exp(x.astype(np.float64)), rtol=1e-6)


@pytest.mark.parametrize(
    ("x", "expected"), [(0, 1), (-200, 0), (-np.inf, 0), (200, np.inf), (np.inf, np.inf), (np.nan, np.nan)]
)
def test_the_exponential_at_its_ends(x, expected):
    np.testing.assert_equal(exp(np.float32(x)), expected)


@given(
    features=st.integers(1, 12),
    hidden=st.lists(st.integers(1, 12), max_size=3),
    classes=st.integers(2, 11),
    activation=st.sampled_from(["tanh", "sigmoid", "relu"]),
    batch=st.sampled_from([1, 7, 128, 129, 700]),
    spread=st.sampled_from([1, 300]),
)
def test_the_gradient_is_autograds_for_any_shape(features, hidden, classes, activation, batch, spread):
    torch.manual_seed(0)
    members = [mlp([features], classes, hidden, activation, "pytorch") for _ in range(3)]
    x = spread * torch.randn(50, features)
    rows, labels = torch.randint(50, (3, batch)), torch.randint(classes, (3, batch))
    block = CompiledEnsemble(members, Inputs(x.numpy(), None, x.device), Recipe())
    block.backward(rows, labels)
    for member, own_rows, own_labels in zip(members, rows, labels, strict=True):
        torch.nn.functional.cross_entropy(member.double()(x[own_rows].double()), own_labels).backward()
    by_tensor = zip(*(member.parameters() for member in members), strict=True)
    expected = torch.cat([each.grad.flatten() for tensors in by_tensor for each in tensors])
    assert_close(block.weights.gradient.double(), expected, rtol=0, atol=1e-4 * expected.abs().max().item())


@pytest.mark.parametrize(
    ("shape", "activation", "batch"),
    [((1, 28, 28), "relu", 5), ((3, 12, 15), "tanh", 1), ((2, 35, 43), "sigmoid", 2)],
)
def test_the_fused_lenet_has_pytorchs_outputs_and_gradients(shape, activation, batch):
    torch.manual_seed(0)
    plain, x = lenet5(shape, 7, activation), torch.randn(batch, *shape)
    x[:, :, :6] = 0.5  # ties, as on a digit's background
    fused, results = FusedLeNet(*copy.deepcopy(plain).children()), []
    for network, inputs in (fused, x), (plain.double(), x.double()):
        logits = network(inputs)
        logits.square().sum().backward()
        results.append({"logits": logits} | {name: each.grad for name, each in network.named_parameters()})
    assert_close(*results, check_dtype=False, rtol=1e-4, atol=1e-5)


def test_the_width_of_the_cpus_vectors_changes_no_bit(monkeypatch):
    network, x, results = FusedLeNet(*lenet5().children()), torch.randn(3, 1, 28, 28), []
    for lanes in 8, 16:
        monkeypatch.setattr("infocurve.training.back_ends.cpu.lenet.LANES", lanes)
        logits = network(x)
        results.append([logits, *torch.autograd.grad(logits.square().sum(), [*network.parameters()])])
    assert_close(*results, rtol=0, atol=0)


def test_a_diverged_fused_lenet_shows_it():
    network = FusedLeNet(*lenet5().children())
    network[0].weight.data[2, 0, 1, 1] = np.nan
    assert network(torch.randn(3, 1, 28, 28)).isnan().all()
