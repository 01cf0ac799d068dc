"""Each loss against its paper's formula, and each recipe against the loop that a PyTorch user would write."""

import sys
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn, optim
from torch.optim import lr_scheduler
from torch.testing import assert_close
from torchvision.transforms import v2

from infocurve import InputError
from infocurve.data.seeds import Stream, generator, seed
from infocurve.data.synthetic import spirals, stamped
from infocurve.pipeline.standalone import classifier_block
from infocurve.settings.user_code import resolve
from infocurve.training.loop.classifiers import Classifiers
from infocurve.training.loop.inputs import batch_order
from infocurve.training.recipes.components import Optimizer, Scheduler, Transform
from infocurve.training.recipes.recipe import Recipe
from infocurve.training.user_code.objectives import Objective, Task

RUN, ROWS, BATCH, EPOCHS, RATE = 3, 60, 16, 4, 0.05
STEPS = 4 * EPOCHS
DATASET = spirals(3, ROWS, 10)
SYMMETRIC = torch.full((3, 3), 0.1, dtype=torch.float64) + 0.7 * torch.eye(3, dtype=torch.float64)


def block_of(noise=0.2, folder=0.2, **training):
    training = {"epochs": EPOCHS, "batch_size": BATCH, "rate": RATE} | training
    model = {"kind": "mlp", "hidden": [6], "activation": "tanh"}
    return classifier_block(
        f"{RUN}-{RUN}", folder, data={"kind": "digits"}, model=model, training=training, noise=noise
    )


def objective_of(block, dtype):
    task = Task(RUN, DATASET, block.noise, DATASET.y_train, block.model)
    objective = Objective(block.recipe.loss.kind, *block.recipe.loss.method(task), task, nn.Identity, dtype)
    objective.parts_on(torch.device("cpu"), dtype)
    return objective


def own(logits, y):
    return logits.softmax(1)[range(len(y)), y]


def cross_entropy(model, x, y, rows=None, step=None):
    return -own(model(x), y).log().mean()


def mixup(model, x, y, rows, step):
    random = generator(Stream.MIXUP, RUN, step)
    weight, other = random.beta(0.4, 0.4), random.permutation(len(y))
    targets = nn.functional.one_hot(y, 3).double()
    log_p = model(weight * x + (1 - weight) * x[other]).log_softmax(1)
    return -((weight * targets + (1 - weight) * targets[other]) * log_p).sum(1).mean()


def early_learning():
    t = torch.zeros(ROWS, 3, dtype=torch.float64)

    def loss(model, x, y, rows, step):
        p = model(x).softmax(1)
        t[rows] = 0.7 * t[rows] + 0.3 * p.detach()
        return cross_entropy(model, x, y) + 3 * (1 - (p * t[rows]).sum(1)).log().mean()

    return loss


def of_logits(formula):
    return lambda: lambda model, x, y, rows, step: formula(model(x), y).mean()


def reverse_cross_entropy(logits, y):
    log_labels = torch.where(nn.functional.one_hot(y, 3) == 1, 0, -4)
    return -(logits.softmax(1) * log_labels).sum(1)


LOSSES = [
    ("cross_entropy", lambda: cross_entropy),
    ("label_smoothing", of_logits(lambda z, y: -0.9 * own(z, y).log() - 0.1 * z.log_softmax(1).mean(1))),
    ("gce", of_logits(lambda z, y: (1 - own(z, y) ** 0.7) / 0.7)),
    ({"kind": "generalised_cross_entropy", "q": 0.3}, of_logits(lambda z, y: (1 - own(z, y) ** 0.3) / 0.3)),
    ("sce", of_logits(lambda z, y: -0.1 * own(z, y).log() + reverse_cross_entropy(z, y))),
    ("mae", of_logits(lambda z, y: (z.softmax(1) - nn.functional.one_hot(y, 3)).abs().sum(1))),
    ("forward_correction", of_logits(lambda z, y: -(z.softmax(1) @ SYMMETRIC)[range(len(y)), y].log())),
    ({"kind": "mixup", "alpha": 0.4}, lambda: mixup),
    ("elr", early_learning),
    (
        {"kind": "torch.nn.functional:multi_margin_loss", "args": {"p": 2, "reduction": "none"}},
        of_logits(lambda z, y: nn.functional.multi_margin_loss(z, y, p=2)),
    ),
    ("torch.nn:CrossEntropyLoss", lambda: cross_entropy),
]


def follows(
    block, loss=cross_entropy, make=None, schedule=None, each_step=False, dataset=DATASET, batch=None
):
    x = torch.from_numpy(dataset.inputs()[0]).double()
    y = torch.from_numpy(block.noise.draw(dataset, [RUN]).train[0]).long()
    fitted = round(ROWS * (1 - block.recipe.validation))
    model = block.model.build(RUN, x.shape[1:], dataset.classes).double()
    optimizer = (make or optim.Adam)(model.parameters(), lr=RATE)
    scheduler, step = schedule and schedule(optimizer), 0
    for epoch in range(EPOCHS):
        for rows in batch_order(RUN, epoch, fitted).long().split(BATCH):

            def closure(rows=rows, step=step):
                optimizer.zero_grad()
                value = loss(model, batch(rows, step) if batch else x[rows], y[rows], rows, step)
                value.backward()
                return value

            optimizer.step(closure)
            step += 1
            if each_step:
                scheduler.step()
        if isinstance(scheduler, lr_scheduler.ReduceLROnPlateau):
            scheduler.step(cross_entropy(model, x[fitted:], y[fitted:]).item())
        elif scheduler and not each_step:
            scheduler.step()
    learner = Classifiers(block, dataset, torch.device("cpu"), torch.float64)
    for each in range(learner.steps):
        learner.update(each)
    ours = {name: tensor[0] for name, tensor in learner.networks.tensors().items()}
    assert_close(ours, dict(model.state_dict()), rtol=1e-7, atol=1e-8)


@pytest.mark.parametrize(("loss", "formula"), LOSSES, ids=lambda each: str(each)[:24])
def test_a_loss_is_its_formula_in_value_gradient_and_training(loss, formula):
    block, random = block_of(loss=loss), torch.Generator().manual_seed(0)
    objective, expected = objective_of(block, torch.float64), formula()
    for step in range(3):
        logits = torch.randn(20, 3, dtype=torch.float64, generator=random, requires_grad=True)
        arguments = nn.Identity(), logits, torch.arange(20) % 3, torch.arange(20), step
        ours, theirs = objective(*arguments, epoch=0), expected(*arguments)
        assert_close((ours, torch.autograd.grad(ours, logits)), (theirs, torch.autograd.grad(theirs, logits)))
    follows(block, formula())


@pytest.mark.parametrize("loss", [loss for loss, _ in LOSSES], ids=str)
def test_a_loss_stays_finite_on_a_confident_mistake(loss):
    block = block_of({"kind": "pair", "rate": 0.2}, "pair-0.2", loss=loss)
    objective = objective_of(block, torch.float32)
    logits = (500 * torch.eye(3)[[0, 1, 2, 0]]).requires_grad_()
    for step in range(60):
        value = objective(nn.Identity(), logits, torch.tensor([0, 0, 0, 2]), torch.arange(4), step, 0)
    assert value.isfinite() and torch.autograd.grad(value, logits)[0].isfinite().all()


def test_forward_correction_reads_its_matrix_by_rows_of_the_true_class(tmp_path):
    matrix = np.array([[0.6, 0.4, 0], [0, 0.9, 0.1], [0.2, 0, 0.8]])
    np.savetxt(tmp_path / "T.csv", matrix, delimiter=",")
    formula = of_logits(lambda z, y: -(z.softmax(1) @ torch.from_numpy(matrix))[range(len(y)), y].log())
    follows(block_of(loss={"kind": "forward", "path": tmp_path / "T.csv"}), formula())
    follows(block_of({"kind": "matrix", "path": tmp_path / "T.csv"}, "matrix-T", loss="forward"), formula())


def test_the_listed_names_are_pytorchs():
    for component, module, base in (Optimizer, optim, "Optimizer"), (Scheduler, lr_scheduler, "LRScheduler"):
        classes = {name for name in module.__all__ if isinstance(getattr(module, name), type)}
        assert set(component.names.split()) == classes - {base}


@pytest.mark.parametrize("name", sorted(set(Optimizer.names.split()) - {"Muon", "SparseAdam", "LBFGS"}))
def test_every_optimiser_follows_a_plain_loop(name):
    follows(block_of(optimizer=name.lower()), make=getattr(optim, name))


@pytest.mark.parametrize("name", Optimizer.names.split())
def test_the_weight_decay_is_pytorchs_unless_it_is_given(name):
    def decay(**training):
        return Recipe(**{"optimizer": name} | training).optimizer_for(weights).defaults.get("weight_decay", 0)

    weights = [nn.Parameter(torch.ones(2, 2))]
    assert decay() == getattr(optim, name)(weights).defaults.get("weight_decay", 0)
    assert decay(weight_decay=0) == 0
    if decay():
        assert decay(optimizer={"kind": name, "args": {"weight_decay": 0.5}}) == 0.5


def test_an_optimiser_gets_its_arguments_and_the_shared_settings():
    adamw = {"kind": "AdamW", "args": {"betas": [0.5, 0.9], "eps": "1e-3"}}
    search = {"max_iter": 3, "line_search_fn": "strong_wolfe"}
    follows(block_of(optimizer={"kind": "lbfgs", "args": search}), make=partial(optim.LBFGS, **search))
    follows(
        block_of(optimizer=adamw, weight_decay=0.1),
        make=lambda p, lr: optim.AdamW(p, lr, (0.5, 0.9), 1e-3, weight_decay=0.1),
    )
    follows(
        block_of(optimizer={"kind": "sgd", "args": {"momentum": 0.9}}),
        make=lambda p, lr: optim.SGD(p, lr, 0.9),
    )
    follows(
        block_of(optimizer="rmsprop", momentum=0.5), make=lambda p, lr: optim.RMSprop(p, lr, momentum=0.5)
    )


WARM_UP = {"schedulers": [{"kind": "LinearLR", "args": {"total_iters": 4}}, "CosineAnnealingLR"]}


@pytest.mark.parametrize(
    ("scheduler", "schedule", "each_step"),
    [
        ("CosineAnnealingLR", lambda o: lr_scheduler.CosineAnnealingLR(o, EPOCHS), False),
        ({"kind": "StepLR", "args": {"step_size": 2}}, lambda o: lr_scheduler.StepLR(o, 2), False),
        ("OneCycleLR", lambda o: lr_scheduler.OneCycleLR(o, RATE, STEPS), True),
        (
            {"kind": "LambdaLR", "args": {"lr_lambda": "math:cos"}},
            lambda o: lr_scheduler.LambdaLR(o, np.cos),
            False,
        ),
        (
            {"kind": "SequentialLR", "every": "step", "args": WARM_UP | {"milestones": [4]}},
            lambda o: lr_scheduler.SequentialLR(
                o,
                [lr_scheduler.LinearLR(o, total_iters=4), lr_scheduler.CosineAnnealingLR(o, STEPS - 4)],
                [4],
            ),
            True,
        ),
    ],
)
def test_a_scheduler_follows_a_plain_loop(scheduler, schedule, each_step):
    follows(block_of(scheduler=scheduler), schedule=schedule, each_step=each_step)


def test_a_plateau_is_judged_on_the_validation_loss():
    arguments = {"patience": 0, "threshold": 0.05}
    block = block_of(scheduler={"kind": "ReduceLROnPlateau", "args": arguments}, validation=0.2)
    follows(block, schedule=lambda o: lr_scheduler.ReduceLROnPlateau(o, **arguments))


def test_augmentation_follows_a_plain_loop_that_changes_each_image_by_itself():
    dataset, transform = (
        stamped(10, 8, ROWS, 10),
        v2.Compose([v2.RandomCrop(8, 2), v2.RandomHorizontalFlip()]),
    )
    images = torch.from_numpy(dataset.x_train)
    mean, deviation = torch.tensor(dataset.scaling())[..., None, None]

    def batch(rows, step):
        torch.manual_seed(seed(Stream.AUGMENTATION, RUN, step))
        return ((torch.stack([transform(image) for image in images[rows]]) - mean) / deviation).double()

    augment = [{"kind": "RandomCrop", "args": {"size": 8, "padding": 2}}, "RandomHorizontalFlip"]
    follows(block_of(augment=augment), dataset=dataset, batch=batch)


@pytest.mark.parametrize(
    ("training", "message"),
    [
        ({"optimizer": "adm"}, "optimizer.*adm is not module:function, nor one of Adadelta"),
        ({"optimizer": {"kind": "adam", "args": {"lr": 1}}}, "lr is training.rate"),
        ({"optimizer": {"kind": "adam", "args": {"beta": 1}}}, "Adam cannot be built.*beta"),
        ({"optimizer": "SparseAdam"}, "needs a model of your own, with sparse gradients"),
        ({"scheduler": "StepLR"}, "StepLR cannot be built.*step_size"),
        ({"scheduler": "ReduceLROnPlateau"}, "validation must be above 0"),
        ({"loss": "focal"}, "loss.kind must be one of 'cross_entropy'"),
        ({"loss": {"kind": "mixup", "alpah": 1}}, "loss.alpah is unknown. Did you mean alpha"),
        ({"loss": "nowhere:loss"}, "no module named nowhere"),
        ({"loss": "torch:numel"}, "torch:numel failed on"),
        ({"augment": "RandomFlip"}, "has no RandomFlip. Did you mean"),
        ({"augment": [{"kind": "RandomCrop", "size": 4}]}, "augment.size is unknown.*Allowed: kind, args"),
        ({"augment": {"kind": "RandomCrop", "args": {"size": 4}}}, r"into \(3, 4, 4\)"),
        ({"augment": {"kind": "Normalize", "args": {"mean": [0], "std": [1]}}}, "Normalize failed"),
    ],
)
def test_a_recipe_that_cannot_work_is_told_by_name(training, message):
    with pytest.raises(InputError, match=message):
        Classifiers(block_of(**training), stamped(10, 8, 20, 10), torch.device("cpu")).update(0)


def test_a_missing_torchvision_is_named_with_a_cure_that_keeps_torch(monkeypatch):
    monkeypatch.setitem(sys.modules, "torchvision", None)
    cure = f"needs torchvision: pip install torchvision torch=={torch.__version__.partition('+')[0]}"
    with pytest.raises(InputError, match=cure):
        Transform.model_validate("RandomHorizontalFlip").build()
    with pytest.raises(InputError, match=cure):
        resolve("torchvision.models:resnet18")
