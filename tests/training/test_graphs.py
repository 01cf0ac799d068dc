"""A graphed step, with a stand-in for CUDA that replays the operators which it recorded."""

from contextlib import nullcontext

import pytest
import torch
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from infocurve.data.synthetic import digits, spirals, stamped
from infocurve.pipeline.standalone import classifier_block
from infocurve.training.back_ends import graphs
from infocurve.training.back_ends.catalogue import AnyModule, GraphedDenseNet, StackedLeNets, StackedMlps
from infocurve.training.loop.classifiers import Classifiers

CPU = torch.device("cpu")


class Tape(TorchDispatchMode):
    """As in a CUDA graph, a replay has the recording's numbers and memory, and runs none of its Python."""

    def __init__(self):
        super().__init__()
        self.calls, self.replays = [], 0

    def aside(self):
        return nullcontext()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator is torch.ops.aten._local_scalar_dense.default:
            raise RuntimeError("CUDA error: operation not permitted when stream is capturing")
        result = operator(*args, **kwargs or {})
        self.calls.append((operator, args, kwargs or {}, result))
        return result

    def record(self, work):
        with self:
            work()
        return self.replay

    @torch.inference_mode()
    def replay(self):
        self.replays += 1
        for operator, args, kwargs, result in self.calls:
            for then, now in zip(tree_leaves(result), tree_leaves(operator(*args, **kwargs)), strict=True):
                if torch.is_tensor(then) and then.data_ptr() != now.data_ptr():
                    then.copy_(now)


CASES = {
    "MLPs": (StackedMlps(), "0-2", {"extends": "spirals"}, {"l1": 1e-3}, lambda: spirals(3, 72, 8)),
    "LeNets": (StackedLeNets(), "0-1", {"extends": "mnist"}, {}, lambda: digits(72, 8)),
    "LeNet": (AnyModule(), "0-0", {"extends": "mnist"}, {"optimizer": "sgd"}, lambda: digits(72, 8)),
    "DenseNet": (
        GraphedDenseNet(),
        "0-0",
        {"extends": "cifar100_densenet", "model": {"depth": 10}},
        {"min_rate": 0.01},
        lambda: stamped(10, 8, 72, 8),
    ),
}


def trained(case, resume_at=None):
    """Three epochs, each with a short last batch and a lower rate."""
    back_end, seeds, experiment, training, dataset = CASES[case]
    block = classifier_block(seeds, 0.1, **experiment, training={"epochs": 3, "batch_size": 16} | training)
    learner = Classifiers(block, dataset(), CPU, torch.float64, back_end=back_end)
    for step in range(learner.steps):
        if step == resume_at:
            state, learner = (
                learner.state_dict(),
                Classifiers(block, dataset(), CPU, torch.float64, 0, back_end),
            )
            learner.load_state_dict(state)
        learner.observe(step)
        learner.update(step)
    return learner.networks


@pytest.mark.parametrize("case", CASES)
def test_replays_follow_eager_steps_and_a_resumed_run_ends_on_the_same_bits(case, monkeypatch):
    eager = trained(case).tensors()
    monkeypatch.setitem(graphs.RECORDERS, "cpu", Tape)
    replayed = trained(case)
    assert replayed.take_step.is_replayed
    assert replayed.take_step._recorder.replays == 9  # the full batches after three eager ones
    assert_close(replayed.tensors(), eager, rtol=1e-8, atol=1e-10)
    assert_close(trained(case, resume_at=4).tensors(), replayed.tensors(), rtol=0, atol=0)


def total_after_ten_steps(make_step):
    total = torch.zeros(2)
    graphed = graphs.GraphedStep(make_step(total), [total], Tape())
    for number in range(10):
        graphed(torch.full((2,), float(number)), 0.5)
    return total.tolist(), graphed.is_replayed


def test_a_step_in_which_python_decides_goes_on_eagerly(caplog):
    factors = iter(range(100))

    def step_of(total):
        return lambda x, rate: total.copy_(x * rate * next(factors))

    # The recording, and the check's eager step, each took a factor.
    assert total_after_ten_steps(step_of) == ([9 * 0.5 * 10] * 2, False)
    assert "its replay differs from an eager step" in caplog.text


def test_a_capture_that_fails_halfway_leaves_no_trace(caplog):
    def step_of(total):
        return lambda x, rate: total.add_(x).mul_(rate.item() * 2)

    assert total_after_ten_steps(step_of) == ([45, 45], False)
    assert "cannot be captured: CUDA error" in caplog.text


def test_a_run_that_has_diverged_keeps_its_graph():
    def step_of(total):
        return lambda x, rate: total.add_(x * torch.tensor([1, torch.nan]))

    (first, _), is_replayed = total_after_ten_steps(step_of)
    assert (first, is_replayed) == (45, True)


@pytest.mark.parametrize(
    "experiment",
    [
        {"model": {"kind": "torch.nn:Linear", "args": {"in_features": 2, "out_features": 3}}},
        {"training": {"loss": "mixup"}},
        {"training": {"optimizer": "rmsprop"}},
    ],
)
def test_only_our_own_models_with_plain_recipes_are_captured(experiment, monkeypatch):
    monkeypatch.setitem(graphs.RECORDERS, "cpu", lambda: pytest.fail("a graph was begun"))
    learner = Classifiers(classifier_block(extends="spirals", **experiment), spirals(3, 40, 8), CPU)
    assert learner.back_end.name == "module"
