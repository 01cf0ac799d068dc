import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from infocurve import InputError
from infocurve.curvature import StoppingRule, classification_floor, spectrum


@pytest.fixture
def line():
    """A model with more weights than rows, so that it can fit the noise."""
    torch.manual_seed(0)
    inputs = torch.randn(40, 60)
    return nn.Linear(60, 1), (inputs, 2 * inputs[:, 0] + 0.5 * torch.randn(40))


def descend(model, data, rule, steps):
    losses = []
    for step in range(steps):
        loss = (model(data[0])[:, 0] - data[1]).square().mean()
        losses.append(loss.item())
        if rule.should_stop(step):
            break
        with torch.no_grad():
            model.weight -= 0.02 * torch.autograd.grad(loss, model.weight)[0]
    return losses


@given(st.floats(0, 1), st.integers(2, 100))
def test_the_classification_floor_is_the_entropy_of_a_noisy_label(noise, classes):
    label = [1 - noise] + [noise / (classes - 1)] * (classes - 1)
    assert classification_floor(noise, classes) == pytest.approx(stats.entropy(label))


def test_it_fires_at_the_first_step_under_the_noise_variance(line):
    rule = StoppingRule(*line, sigma=0.5, batch_size=7)
    losses = descend(*line, rule, steps=200)
    assert (rule.outcome, rule.step) == ("fired", len(losses) - 1)
    assert losses[-1] <= 0.25 < min(losses[:-1])
    np.testing.assert_allclose(list(rule.losses.values()), losses, rtol=1e-5)


@pytest.mark.parametrize(
    ("sigma", "outcome", "step"), [(9.0, "fired at once", 0), (1e-3, "never fired", None)]
)
def test_a_wrong_sigma_is_an_outcome(sigma, outcome, step, line):
    rule = StoppingRule(*line, sigma=sigma)
    descend(*line, rule, steps=10)
    assert (rule.outcome, rule.step) == (outcome, step)


def test_a_classifier_is_measured_on_all_its_rows_in_evaluation_mode():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 3), nn.BatchNorm1d(3), nn.Dropout())
    inputs, labels = torch.randn(25, 4), torch.randint(3, (25,))
    rule = StoppingRule(
        model, DataLoader(TensorDataset(inputs, labels), 8, shuffle=True), noise=0.2, classes=3
    )
    state = torch.get_rng_state()
    assert not rule.should_stop(0)
    assert model.training and torch.equal(state, torch.get_rng_state())
    assert rule.losses[0] == pytest.approx(nn.functional.cross_entropy(model.eval()(inputs), labels).item())


def test_a_binary_classifier_may_have_one_logit(line):
    model, (inputs, targets) = line
    labels = (targets > 0).float()
    rule = StoppingRule(model, (inputs, labels), noise=0.1, classes=2, batch_size=13)
    rule.should_stop(0)
    assert rule.losses[0] == pytest.approx(nn.BCEWithLogitsLoss()(model(inputs)[:, 0], labels).item())


def test_an_augmenting_loader_is_named(line):
    model, (inputs, targets) = line
    loader = DataLoader([0], collate_fn=lambda _: (inputs + torch.rand(1), targets))
    with pytest.raises(InputError, match="augmentation"):
        StoppingRule(model, loader, sigma=1.0).should_stop(0)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "either sigma"),
        ({"noise": 0.1}, "either sigma"),
        ({"sigma": 1.0, "noise": 0.1, "classes": 3}, "either sigma"),
        ({"sigma": 0.0}, "positive"),
        ({"sigma": 1.0}, "don't fit"),
        ({"noise": 0.0, "classes": 3}, "0 < noise"),
        ({"noise": 0.5, "classes": 2}, "0 < noise"),
        ({"noise": 0.1, "classes": 4}, "logits for 4 classes"),
        ({"noise": 0.1, "classes": 3}, "from 0 to 2"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(InputError, match=message):
        StoppingRule(nn.Linear(2, 3), (torch.ones(4, 2), torch.arange(4)), **settings).should_stop(0)


@pytest.mark.parametrize(("outputs", "last"), [(1, nn.Sigmoid()), (2, nn.Softmax(1)), (2, nn.LogSoftmax(1))])
def test_probabilities_and_numpys_arrays_give_the_loss_of_the_logits(outputs, last):
    random, body = (
        np.random.default_rng(0),
        nn.Sequential(nn.Linear(3, 4), nn.Sigmoid(), nn.Linear(4, outputs)),
    )
    x, y = random.normal(size=(30, 3))[::-1], random.integers(2, size=30, dtype=np.int32)
    logits = nn.functional.pad(body(torch.tensor(x.copy()).float()), (2 - outputs, 0))
    expected = nn.functional.cross_entropy(logits, torch.tensor(y).long()).item()
    for model in body, nn.Sequential(body, last):
        rule = StoppingRule(model, (x, y), noise=0.1, classes=2, batch_size=7)
        rule.should_stop(0)
        assert rule.losses[0] == pytest.approx(expected, rel=1e-5)


class _NoFloat64(torch.Tensor):
    """A tensor on a device like Apple's MPS, which has float64 only once it is moved to the CPU."""

    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        result = super().__torch_function__(func, types, args, kwargs)
        if func is torch.Tensor.cpu:
            return result.as_subclass(torch.Tensor)
        if isinstance(result, torch.Tensor):
            with torch._C.DisableTorchFunctionSubclass():
                assert result.dtype != torch.float64, f"{func} asks the device for float64"
        return result


@pytest.mark.parametrize("settings", [{"sigma": 1.0}, {"noise": 0.2, "classes": 2}, {"noise": "estimate"}])
def test_the_device_is_never_asked_for_float64(settings):
    model, data = nn.Linear(3, 1), (torch.randn(40, 3), torch.arange(40.0) % 2)
    plain, rule = StoppingRule(model, data, **settings), StoppingRule(model, data, **settings)
    plain.should_stop(0)
    model.register_forward_hook(lambda module, inputs, outputs: outputs.as_subclass(_NoFloat64))
    rule.should_stop(0)
    assert rule.losses == plain.losses
    with pytest.raises(AssertionError, match="float64"):
        model(data[0]).double()


def test_pandas_data_and_a_sigma_from_torch_are_taken(line):
    model, (inputs, targets) = line
    rule = StoppingRule(
        model, (pd.DataFrame(inputs.numpy()), pd.Series(targets.numpy())), sigma=torch.tensor(0.5)
    )
    rule.should_stop(0)
    assert rule.floor == 0.25
    assert rule.losses[0] == pytest.approx((model(inputs)[:, 0] - targets).square().mean().item())


def test_names_of_classes_are_refused_with_the_cure(line):
    model, (inputs, targets) = line
    for names in np.array(["cat", "dog"] * 20), pd.Series(["cat", "dog"] * 20, dtype="category"):
        with pytest.raises(InputError, match="Number the classes from 0"):
            StoppingRule(model, (inputs, names), noise=0.1, classes=2)
    with pytest.raises(InputError, match="number of classes"):
        StoppingRule(model, (inputs, targets > 0), noise=0.1, classes=["cat", "dog"])


def test_indices_one_hot_labels_and_named_inputs_change_nothing():
    torch.manual_seed(0)
    model, x, y = nn.Linear(4, 3), torch.randn(30, 4), torch.arange(30) % 3
    indexed = x, y, torch.arange(30)
    expected = nn.functional.cross_entropy(model(x), y).item()
    top = spectrum(model, nn.CrossEntropyLoss(), (x, y), k=1).values.item()
    layouts = indexed, DataLoader(TensorDataset(*indexed), 7), (x, torch.eye(3)[y]), {"image": x, "label": y}
    for data in layouts:
        rule = StoppingRule(model, data, noise=0.1, classes=3)
        rule.should_stop(0)
        assert rule.losses[0] == pytest.approx(expected)
        assert spectrum(model, nn.CrossEntropyLoss(), data, k=1).values.item() == pytest.approx(top, rel=1e-3)
    with pytest.raises(InputError, match="each batch must be"):
        StoppingRule(model, DataLoader(TensorDataset(x, x, y), 7), noise=0.1, classes=3).should_stop(0)
