"""Each fast path's time on this GPU, beside the plain way's, on work of the published size."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib.util import find_spec
from itertools import count

import numpy as np
import torch

from infocurve.data.dataset import Dataset
from infocurve.data.synthetic import digits, spirals, stamped
from infocurve.data.teacher import Teacher
from infocurve.gpu_check.classifiers import CROP_AND_FLIP
from infocurve.pipeline.standalone import classifier_block, student_block
from infocurve.studies.curvature.exact_pass import exact_errors
from infocurve.studies.curvature.snapshot import Student
from infocurve.training.back_ends.catalogue import BackEnd, GraphedDenseNet, StackedLeNets, StackedMlps
from infocurve.training.back_ends.graphs import GraphedStep
from infocurve.training.loop.batches import Batches
from infocurve.training.loop.classifiers import Classifiers
from infocurve.training.loop.inputs import Inputs, batch_order
from infocurve.training.recipes.recipe import Recipe

_WARM_UP = 6  # calls, after which a graph is in use


@dataclass(frozen=True)
class Timing:
    """The seconds of one piece of work, done our way and the plain way."""

    name: str
    ours: float
    plain: float
    remark: str = ""

    def __str__(self) -> str:
        unit, scale = ("s", 1) if self.plain >= 1 else ("ms", 1e3)
        times = f"{self.ours * scale:.3g} {unit}, and {self.plain * scale:.3g} {unit} the plain way"
        return f"{self.name}: {times}{self.remark}"


def timings(device: torch.device, small: bool) -> Iterator[Timing]:
    """Yield the timings. The plain way is one `nn.Module` with autograd and `torch.optim`."""
    steps, runs = (1, 2) if small else (50, 100)
    points, numerals = spirals(3, 128 * (_WARM_UP + steps), 8), digits(1_280, 8)
    yield _of_training("spirals, a run's step", "spirals_tanh", runs, points, StackedMlps(), device, steps)
    yield _of_training("LeNet-5, a run's step", "mnist_relu", runs, numerals, StackedLeNets(), device, steps)
    pictures = stamped(10, 32, 640, 8)
    for name, depth in ("cifar10_densenet", 7 if small else 40), ("cifar100_densenet", 10 if small else 100):
        few = stamped(10, 8, 640, 8) if small else pictures
        yield _of_training(f"DenseNet-{depth}, a step", name, 1, few, GraphedDenseNet(), device, steps, depth)
    if find_spec("torchvision"):
        yield _of_augmentation(pictures, device, steps)
    yield _of_the_exact_pass(device, small)


def _seconds(
    work: Callable[[int], object], calls: int, device: torch.device, warm_up: int = _WARM_UP
) -> float:
    """Return the time of one call, which is given its number."""
    numbers = count()

    def now_after(some: int) -> float:
        for _ in range(some):
            work(next(numbers))
        torch.get_device_module(device).synchronize()
        return time.perf_counter()

    started = now_after(warm_up)
    return (now_after(calls) - started) / calls


def _of_training(
    name: str,
    experiment: str,
    runs: int,
    data: Dataset,
    back_end: BackEnd,
    device: torch.device,
    steps: int,
    depth: int = 0,
) -> Timing:
    block = classifier_block(f"0-{runs - 1}", extends=experiment, model={"depth": depth} if depth else {})
    learner, recipe = Classifiers(block, data, device, back_end=back_end), block.recipe
    ours = _seconds(learner.update, steps, device) / runs
    step = getattr(learner.networks, "take_step", None)
    remark = "" if isinstance(step, GraphedStep) and step.is_replayed else " (without a CUDA graph)"

    model = block.model.build(0, data.x_train.shape[1:], data.classes).to(device)
    optimizer = recipe.optimizer_for(model.parameters())
    x, y = (
        torch.tensor(each[: recipe.batch_size], device=device) for each in (data.inputs()[0], data.y_train)
    )

    def plain(_: int) -> None:
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(x), y.long()).backward()
        optimizer.step()

    return Timing(name, ours, _seconds(plain, steps, device), remark)


def _of_augmentation(pictures: Dataset, device: torch.device, steps: int) -> Timing:
    inputs, count = Inputs(pictures.x_train, pictures.scaling(), device), len(pictures.x_train)
    augment = Recipe.model_validate({"augment": CROP_AND_FLIP}).augment
    batches, rows = Batches(inputs, 0, count, 64, augment, 0), batch_order(0, 0, count)[:64].to(device)
    ours = _seconds(lambda step: batches.at(step, rows, -1), steps, device)
    plain = _seconds(lambda step: batches.image_by_image(step).to(device), steps, device)
    return Timing("crop and flip, a batch of 64", ours, plain)


def _of_the_exact_pass(device: torch.device, small: bool) -> Timing:
    """Time one shard, and scale it to the published pass: 23 runs of 32 shards and 1,502 snapshots."""
    block, (rows, snapshots) = student_block(extends="student"), (2**11, 2) if small else (2**20, 1_502)
    tensors = [each.numpy() for each in block.model.build(0, (25,), 1).state_dict().values()]
    students = [Student.from_snapshot(tensors, 2, device)] * snapshots
    shard = 0, *Teacher.draw(block.data, 0).targets(np.arange(rows, dtype=np.uint32))

    def of(kernel: bool | None, shards: int) -> float:
        def work(_: int) -> None:
            exact_errors(students, [shard] * shards, np.zeros(0, np.uint32), device, kernel=kernel)

        return 23 * 32 * _seconds(work, 1, device, warm_up=1) / shards

    return Timing("the exact pass, 23 runs, from some shards", of(None, 8), of(False, 1))
