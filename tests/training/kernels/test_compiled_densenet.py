"""The fused DenseNet against the plain one in float64."""

import copy

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.testing import assert_close

from infocurve.data.synthetic import stamped
from infocurve.models.convolutional import densenet
from infocurve.pipeline.standalone import classifier_block
from infocurve.training.back_ends.cpu.densenet import FusedDenseNet
from infocurve.training.loop.classifiers import Classifiers
from infocurve.training.loop.inputs import batch_order

CPU = torch.device("cpu")


def pair(shape=(3, 16, 16), depth=10, growth=12, bottleneck=False):
    torch.manual_seed(0)
    plain = densenet(shape, 7, depth, growth, bottleneck)
    for layer in plain.modules():
        if isinstance(layer, nn.BatchNorm2d):
            nn.init.normal_(layer.weight, 1, 0.5)
            nn.init.normal_(layer.bias, 0, 0.5)
    return FusedDenseNet(copy.deepcopy(plain)), plain.double()


def results(network, x):
    x = x.clone().requires_grad_()
    logits = network.train()(x)
    logits.square().sum().backward()
    with torch.no_grad():
        found = {"logits": logits, "x": x.grad, "evaluated": network.eval()(x)}
    return (
        found | {name: each.grad for name, each in network.named_parameters()} | dict(network.named_buffers())
    )


@torch.no_grad()
def away_from_kinks(plain, *shape):
    """Draw inputs that put no ReLU within rounding of 0, where float32 may rightly take the other slope."""
    plain, nearest = copy.deepcopy(plain), [0]
    for layer in plain.modules():
        if isinstance(layer, nn.ReLU):
            layer.register_forward_pre_hook(lambda _, z: nearest.append(z[0].abs().min()))
    while min(nearest) < 2e-6:
        nearest.clear()
        plain((x := torch.randn(shape)).double())
    return x


def assert_near(ours, theirs, tolerance=2e-4):
    assert ours.keys() == theirs.keys()
    for name, tensor in theirs.items():
        assert (ours[name] - tensor).abs().max() <= tolerance * tensor.abs().max(), name


@pytest.mark.parametrize(
    ("lanes", "shape", "batch", "network"),
    [
        (16, (3, 32, 32), 3, {}),
        (16, (3, 16, 48), 1, {"depth": 16, "bottleneck": True}),
        (16, (1, 16, 16), 7, {"depth": 22, "growth": 11}),  # over one slab, and channels at every offset
        (16, (1, 48, 32), 2, {"depth": 10, "growth": 5, "bottleneck": True}),
        (8, (1, 16, 16), 5, {"depth": 10, "growth": 17, "bottleneck": True}),
        (16, (1, 28, 28), 2, {}),
    ],
)
def test_outputs_gradients_and_running_statistics_are_pytorchs(monkeypatch, lanes, shape, batch, network):
    monkeypatch.setattr("infocurve.training.back_ends.cpu.densenet.LANES", lanes)
    fused, plain = pair(shape, **network)
    x = away_from_kinks(plain, batch, *shape)
    assert_near(results(fused, x), results(plain, x.double()))


@settings(max_examples=10)
@given(
    batch=st.integers(1, 5),
    shape=st.tuples(st.integers(1, 4), *[st.sampled_from([16, 32])] * 2),
    depth=st.sampled_from([10, 16]),
    growth=st.integers(1, 12),
)
def test_any_size_is_pytorchs(batch, shape, depth, growth):
    fused, plain = pair(shape, depth, growth)
    x = away_from_kinks(plain, batch, *shape)
    assert_near(results(fused, x), results(plain, x.double()))


@pytest.mark.parametrize("network", [{"depth": 22}, {"depth": 16, "bottleneck": True}])
def test_the_width_of_the_cpus_vectors_changes_no_bit(monkeypatch, network):
    x, found = torch.randn(5, 3, 16, 16), []
    for lanes in 8, 16:
        monkeypatch.setattr("infocurve.training.back_ends.cpu.densenet.LANES", lanes)
        found.append(results(pair(**network)[0], x))
    assert_close(*found, rtol=0, atol=0)


def test_graphs_that_are_alive_together_keep_their_own_features():
    x, gradients = torch.randn(2, 3, 3, 16, 16, generator=torch.Generator().manual_seed(0)), []
    for network, dtype in zip(pair(), (torch.float32, torch.float64), strict=True):
        first, second = (network(batch.to(dtype)).square().sum() for batch in x)
        first.backward(retain_graph=True)
        (first + second).backward()
        gradients.append({name: each.grad for name, each in network.named_parameters()})
    assert_near(*gradients)


def test_a_nan_shows_and_stays_with_its_own_image():
    fused, x = pair()[0].eval(), torch.randn(70, 3, 16, 16)
    with torch.no_grad():
        clean = fused(x)
        spoilt = fused(x.index_fill(0, torch.tensor(1), torch.nan))
        assert spoilt[1].isnan().all()
        assert torch.equal(spoilt[2:], clean[2:])
        assert torch.equal(fused(x), clean)


def test_training_follows_a_plain_loop_and_resumes_to_the_bit():
    training = {"epochs": 1, "batch_size": 16}
    block = classifier_block(extends="cifar100_densenet", model={"depth": 16}, training=training)
    dataset = stamped(classes=10, size=16, train=56, test=20)
    whole, resumed = Classifiers(block, dataset, CPU), Classifiers(block, dataset, CPU)
    assert isinstance(whole.networks._module, FusedDenseNet)
    plain = block.model.build(0, dataset.x_train.shape[1:], 10).double()
    optimizer = torch.optim.SGD(plain.parameters(), 0.1, momentum=0.9, weight_decay=1e-4, nesterov=True)
    x, y = torch.from_numpy(dataset.inputs()[0]).double(), torch.from_numpy(dataset.y_train).long()
    for step, rows in enumerate(batch_order(0, 0, 56).long().split(16)):
        if step == 2:
            resumed.load_state_dict(copy.deepcopy(whole.state_dict()))
        for learner in [whole, resumed][: 1 + (step >= 2)]:
            learner.update(step)
        optimizer.zero_grad()
        nn.functional.cross_entropy(plain(x[rows]), y[rows]).backward()
        optimizer.step()
    ours = {name: tensor[0] for name, tensor in whole.networks.tensors().items()}
    assert_close(ours, dict(plain.state_dict()), rtol=0, atol=1e-3, check_dtype=False)
    assert_close(resumed.networks.tensors(), whole.networks.tensors(), rtol=0, atol=0)
