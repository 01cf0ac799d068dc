"""On the `meta` device a stray CPU tensor is an error, and so is any wait for a value."""

import pytest
import torch

from infocurve.data.synthetic import digits, spirals, stamped
from infocurve.pipeline import runner
from infocurve.pipeline.standalone import classifier_block, student_block
from infocurve.studies.curvature.snapshot import Student
from infocurve.training.loop.classifiers import Classifiers
from infocurve.training.loop.students import Students

META = torch.device("meta")


class NoStrayTensors(torch.overrides.TorchFunctionMode):
    """Some of `meta`'s kernels would let a CPU argument pass."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        tensors = [each for each in torch.utils._pytree.tree_leaves((args, kwargs)) if torch.is_tensor(each)]
        assert len({tensor.device for tensor in tensors}) <= 1, function
        return function(*args, **kwargs or {})


def run(learner):
    with NoStrayTensors():
        for step in range(learner.steps):
            learner.observe(step)
            learner.update(step)
        learner.observe(learner.steps)
    assert {
        tensor.device for record in (learner.log[-1], learner.snapshots[-1]) for tensor in record.values()
    } == {META}


@pytest.mark.parametrize(
    ("experiment", "seeds", "dataset"),
    [
        ("spirals_tanh", "0-2", lambda: spirals(3, 40, 8)),
        ("stopping_digits", "0-2", lambda: digits(40, 8)),
        ("mnist_relu", "0-2", lambda: digits(40, 8)),
        ("cifar10_densenet", "0-0", lambda: stamped(10, 8, 40, 8)),
    ],
)
def test_classifiers_stay_on_their_device(experiment, seeds, dataset):
    training = {"epochs": 2, "l1": 1e-3, "validation": 0.2}
    model = {"depth": 7} if "densenet" in experiment else {}
    block = classifier_block(seeds, 0.2, extends=experiment, training=training, model=model, audit=False)
    run(Classifiers(block, dataset(), META))


def test_a_plain_function_is_given_its_tensors_on_the_runs_device(tmp_path, monkeypatch):
    (tmp_path / "corrected.py").write_text(
        "def loss(logits, labels, true_transition):\n"
        "    return -(logits.softmax(1) @ true_transition).gather(1, labels[:, None]).log().mean()"
    )
    monkeypatch.syspath_prepend(tmp_path)
    block = classifier_block(
        "0-0", 0.2, extends="spirals", training={"loss": "corrected:loss", "optimizer": "sgd"}
    )
    learner = Classifiers(block, spirals(3, 40, 8), META)
    with NoStrayTensors():
        learner.update(0)
    assert learner.networks._objective._constants["true_transition"].device == META


def test_students_stay_on_their_device():
    training = {"steps": 4, "snapshot_every": 2, "switch": {"after": 1}}
    run(Students(student_block("0-2", extends="student", training=training), META))


def test_the_exact_pass_stays_on_its_device():
    model = student_block(extends="student").model.build(0, (25,), 1)
    student = Student.from_snapshot([tensor.numpy() for tensor in model.state_dict().values()], 2, META)
    with NoStrayTensors():
        assert student.on_range(2**20, 2**20).shape == (2**20,)


@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError("CUDA out of memory."),
        RuntimeError("DefaultCPUAllocator: can't allocate memory"),
    ],
)
def test_too_little_memory_is_not_taken_for_a_wrong_shape(monkeypatch, error):
    def fail(*_):
        raise error

    monkeypatch.setattr(torch.nn.Linear, "forward", fail)
    with pytest.raises(type(error)) as caught:
        Classifiers(classifier_block(extends="spirals"), spirals(3, 9, 9), torch.device("cpu"))
    assert "ran out of memory" in runner._cause(caught.value)
