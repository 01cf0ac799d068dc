"""Every learner against the loop that a PyTorch user would write, in float64."""

import io

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

from infocurve.data.seeds import Stream
from infocurve.data.synthetic import digits, spirals, stamped
from infocurve.data.teacher import Teacher, unpack_bits
from infocurve.pipeline.standalone import classifier_block, student_block
from infocurve.training.back_ends.catalogue import (
    AnyModule,
    CompiledLeNet,
    CompiledMlps,
    GraphedDenseNet,
    StackedLeNets,
    StackedMlps,
)
from infocurve.training.loop.classifiers import Classifiers
from infocurve.training.loop.inputs import batch_order
from infocurve.training.loop.students import Students

CPU = torch.device("cpu")


def train_alone(block, dataset, run, steps):
    recipe, x = block.recipe, torch.from_numpy(dataset.inputs()[0]).double()
    y = torch.from_numpy(
        block.noise.labels(dataset.y_train, dataset.classes, Stream.TRAIN_NOISE, [run])[0]
    ).long()
    model = block.model.build(run, x.shape[1:], dataset.classes).double()
    options = {"lr": recipe.rate, "weight_decay": recipe.weight_decay}
    if recipe.optimizer.name == "adam":
        optimizer = torch.optim.Adam(model.parameters(), **options)
    else:
        momentum = recipe.momentum
        optimizer = torch.optim.SGD(model.parameters(), momentum=momentum, nesterov=momentum > 0, **options)
    batches = [
        (epoch, rows)
        for epoch in range(recipe.epochs)
        for rows in batch_order(run, epoch, len(x)).long().split(recipe.batch_size)
    ]
    for epoch, rows in batches[:steps]:
        optimizer.param_groups[0]["lr"] = recipe.rate_in(epoch)
        optimizer.zero_grad()
        penalty = sum(parameter.abs().sum() for parameter in model.parameters())
        (nn.functional.cross_entropy(model(x[rows]), y[rows]) + recipe.l1 * penalty).backward()
        optimizer.step()
    return model, x, y


def compare(block, dataset, steps, back_end=None, resumed_by=None):
    """Halfway, a checkpoint takes the runs to a new learner."""
    learner = Classifiers(block, dataset, CPU, torch.float64, back_end=back_end)
    assert learner.steps == steps
    for step in range(steps):
        if step == steps // 2:
            torch.save(learner.state_dict(), saved := io.BytesIO())
            learner = Classifiers(block, dataset, CPU, torch.float64, back_end=resumed_by or back_end)
            learner.load_state_dict(torch.load(io.BytesIO(saved.getvalue()), weights_only=True))
        learner.observe(step)
        learner.update(step)
    learner.observe(steps)
    for member, run in enumerate(learner.runs):
        model, x, y = train_alone(block, dataset, run, steps)
        ours = {name: tensor[member] for name, tensor in learner.snapshots[-1].items()}
        assert_close(ours, dict(model.state_dict()), rtol=1e-8, atol=1e-9)
        last, logits = learner.log[-1], model.eval()(x)
        assert last["train_loss"][member].item() == pytest.approx(
            nn.functional.cross_entropy(logits, y).item()
        )
        assert last["train_error"][member].item() == pytest.approx(
            (logits.argmax(1) != y).double().mean().item()
        )
        expected = model(torch.from_numpy(dataset.inputs()[1]).double()).argmax(1)
        assert last["y_pred"][member].tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("model", "training"),
    [
        ({"activation": "tanh"}, {}),
        ({"activation": "sigmoid"}, {}),
        ({"activation": "relu", "init": "glorot"}, {}),
        ({"hidden": [100]}, {"l1": 1e-3}),
        ({}, {"optimizer": "sgd", "momentum": 0.9, "weight_decay": 1e-2}),
        ({"hidden": []}, {"optimizer": "sgd", "min_rate": None}),
    ],
)
@pytest.mark.parametrize("back_end", [CompiledMlps(), StackedMlps(), AnyModule()], ids=lambda each: each.name)
def test_every_back_end_follows_each_model_trained_alone(back_end, model, training):
    training = {"epochs": 10, "batch_size": 64} | training
    block = classifier_block(
        "3-3" if not back_end.stacks else "3-5", 0.2, extends="spirals", model=model, training=training
    )
    compare(block, spirals(classes=3, train=600, test=100), 100, back_end)


def test_the_rate_follows_the_papers_schedule():
    recipe = classifier_block(extends="spirals_tanh").recipe
    rates = [0.1, 0.06, 0.036, 0.0216, 0.01296, 0.01, 0.01]
    assert [recipe.rate_in(epoch) for epoch in range(7)] == pytest.approx(rates)
    assert classifier_block(extends="cifar10_densenet").recipe.rate_in(9) == 0.1


@pytest.mark.parametrize(
    ("model", "chosen"),
    [({}, "CompiledEnsemble"), ({"hidden": [64, 64]}, "Ensemble"), ({"kind": "torch.nn:Linear"}, "Single")],
)
def test_the_fastest_back_end_that_can_is_chosen(model, chosen):
    arguments = {"args": {"in_features": 2, "out_features": 3}} if "kind" in model else {}
    learner = Classifiers(classifier_block(extends="spirals", model=model | arguments), spirals(3, 9, 9), CPU)
    assert type(learner.networks).__name__ == chosen


@pytest.mark.parametrize(
    ("seeds", "back_end", "resumed_by"),
    [
        ("2-2", CompiledLeNet(), StackedLeNets()),
        ("2-2", StackedLeNets(), CompiledLeNet()),
        ("2-4", StackedLeNets(), None),
    ],
)
@pytest.mark.parametrize(
    ("activation", "side", "training"),
    [
        ("relu", 28, {}),
        ("tanh", 19, {"l1": 1e-3}),
        ("sigmoid", 22, {"optimizer": "sgd", "momentum": 0.9, "weight_decay": 0.01}),
    ],
)
def test_lenets_follow_a_plain_loop(seeds, back_end, resumed_by, activation, side, training):
    training = {"epochs": 2, "batch_size": 16} | training
    block = classifier_block(seeds, 0.1, extends="mnist", model={"activation": activation}, training=training)
    dataset = digits(train=40, test=20) if side == 28 else stamped(10, side, 40, 20)
    compare(block, dataset, 6, back_end, resumed_by)


def test_bfloat16_follows_a_plain_loop_under_autocast():
    training = {"epochs": 2, "batch_size": 40, "optimizer": "sgd", "min_rate": None, "precision": "bfloat16"}
    block, dataset = classifier_block(extends="mnist", training=training), digits(train=40, test=20)
    learner, model = Classifiers(block, dataset, CPU), block.model.build(0, (1, 28, 28), 10)
    x, y = torch.from_numpy(dataset.inputs()[0]), torch.from_numpy(dataset.y_train)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    for step in range(2):
        learner.update(step)
        rows = batch_order(0, step, 40)
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.bfloat16):
            logits = model(x[rows])
        nn.functional.cross_entropy(logits.float(), y[rows]).backward()
        optimizer.step()
    ours = {name: tensor[0] for name, tensor in learner.networks.tensors().items()}
    assert_close(ours, dict(model.state_dict()), rtol=0, atol=0)
    assert block.model_dump()["recipe"]["precision"] == "bfloat16"


@pytest.mark.parametrize("experiment", ["cifar10_densenet", "cifar100_densenet"])
@pytest.mark.parametrize(
    ("back_end", "resumed_by"), [(GraphedDenseNet(), None), (None, GraphedDenseNet()), (None, None)]
)
def test_densenet_follows_a_plain_loop(experiment, back_end, resumed_by):
    training = {"epochs": 2, "batch_size": 16}
    block = classifier_block(extends=experiment, model={"depth": 10}, training=training)
    compare(block, stamped(classes=10, size=10, train=40, test=20), 6, back_end, resumed_by)


@pytest.mark.parametrize("back_end", [CompiledMlps(), StackedMlps()], ids=lambda each: each.name)
def test_a_diverged_run_does_not_reach_its_neighbours(back_end):
    block = classifier_block("0-2", extends="spirals")
    healthy, sick = (Classifiers(block, spirals(3, 600, 100), CPU, back_end=back_end) for _ in range(2))
    sick.networks.tensors()["1.weight"][1] = torch.nan
    for step in range(20):
        healthy.update(step)
        sick.update(step)
    for name, tensor in sick.networks.tensors().items():
        assert tensor[1].isnan().all()
        assert torch.equal(tensor[[0, 2]], healthy.networks.tensors()[name][[0, 2]])


def test_a_tiny_net_ends_on_the_same_bits_in_any_block():
    ends = []
    for seeds in "4-4", "3-5", "0-19":
        block = classifier_block(seeds, 0.2, extends="spirals")
        learner = Classifiers(block, spirals(3, 600, 100), CPU)
        for step in range(learner.steps):
            learner.update(step)
        ends.append(
            {name: stack[learner.runs.index(4)] for name, stack in learner.networks.tensors().items()}
        )
    for end in ends[1:]:
        assert_close(end, ends[0], rtol=0, atol=0)


def test_validation_rows_are_scored_and_never_fitted():
    block = classifier_block(extends="spirals", training={"validation": 0.25, "epochs": 2})
    dataset, relabelled = spirals(3, 400, 50), spirals(3, 400, 50)
    relabelled.y_train[300:] = (relabelled.y_train[300:] + 1) % 3
    learners = [Classifiers(block, each, CPU) for each in (dataset, relabelled)]
    for learner in learners:
        for step in range(learner.steps):
            learner.update(step)
        learner.observe(learner.steps)
    assert torch.equal(learners[0].networks.weights.parameters, learners[1].networks.weights.parameters)
    assert learners[0].log[-1]["validation_error"] < learners[1].log[-1]["validation_error"]


@pytest.mark.parametrize(
    "training",
    [
        {},
        {"validation": 0.2},
        {"switch": {"below": 0.3, "after": 20, "to": "noisy"}},
        {"switch": {"below": 0.3, "after": 20, "to": "clean"}},
    ],
)
def test_each_student_follows_plain_gradient_descent(training):
    training = {"steps": 100, "snapshot_every": 10} | training
    block = student_block("4-7", extends="student", training=training, data={"noise": 0.1})
    learner, switch = Students(block, CPU, torch.float64), block.recipe.switch
    for step in range(100):
        learner.observe(step)
        learner.update(step)
    learner.observe(100)
    assert not switch or learner.switched.any()

    for member, run in enumerate(learner.runs):
        teacher = Teacher.draw(block.data, run)
        rows = teacher.training_rows(50)[: 40 if "validation" in training else 50]
        x = torch.from_numpy(unpack_bits(rows, 25))
        clean, noisy = torch.from_numpy(np.array(teacher.targets(rows))).double()
        model, y, at_crossing = block.model.build(run, (25,), 1).double(), clean if switch else noisy, None
        optimizer = torch.optim.SGD(model.parameters(), lr=0.02)
        for step in range(101):
            may_switch = switch and switch.to == "noisy" and step >= 20 and step % 10 == 0
            if may_switch and nn.functional.mse_loss(model(x)[:, 0], clean) < 0.3:
                y = noisy
            loss = nn.functional.mse_loss(model(x)[:, 0], y)
            assert learner.log[step]["train_mse"][member].item() == pytest.approx(loss.item(), rel=1e-10)
            if at_crossing is None and (loss <= nn.functional.mse_loss(clean, y) or step == 100):
                at_crossing = step, {name: tensor.clone() for name, tensor in model.state_dict().items()}
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        assert learner.crossing_step[member] == at_crossing[0]
        assert_close({name: kept[member] for name, kept in learner.at_crossing.items()}, at_crossing[1])
