"""100 spirals nets for one epoch of 391 steps: shuffling, batching, gradient and Adam."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.func import functional_call, stack_module_state, vmap
from torch.nn.functional import cross_entropy

from benchmarks.harness import CPU, Case
from infocurve.data.synthetic import spirals
from infocurve.pipeline.standalone import classifier_block
from infocurve.training.loop.classifiers import Classifiers
from infocurve.training.loop.inputs import batch_order

BATCH = 128
# At the paper's rate of 0.1, rounding alone sends float32 runs apart within an epoch. The work is the same.
RATE = 0.001


def cases(device: torch.device = CPU, small: bool = False) -> Iterator[Case]:
    runs, examples = (2, 500) if small else (100, 50_000)
    training = {"epochs": 1, "rate": RATE, "min_rate": None}
    block = classifier_block(f"0-{runs - 1}", extends="spirals", training=training)
    dataset = spirals(classes=3, train=examples, test=100)
    x, y = torch.from_numpy(dataset.x_train).to(device), torch.from_numpy(dataset.y_train).to(device)

    # Building the models is left out of every contender's time.
    learners = [Classifiers(block, dataset, device) for _ in range(2 * Case.repeats)]
    untrained = [[block.model.build(run, (2,), 3).to(device) for run in range(runs)] for _ in learners]

    def ours() -> Tensor:
        learner = learners.pop()
        for step in range(learner.steps):
            learner.update(step)
        return learner.networks.tensors()["1.weight"].cpu()

    def loop() -> Tensor:
        trained = untrained.pop()
        for run, model in enumerate(trained):
            optimizer = torch.optim.Adam(model.parameters(), RATE, fused=True)
            order = batch_order(run, 0, examples).to(device)
            for inputs, labels in zip(x[order].split(BATCH), y[order].split(BATCH), strict=True):
                optimizer.zero_grad()
                cross_entropy(model(inputs), labels).backward()
                optimizer.step()
        return torch.stack([model.state_dict()["1.weight"] for model in trained]).cpu()

    def mapped() -> Tensor:
        members = untrained.pop()
        parameters, _ = stack_module_state(members)
        optimizer = torch.optim.Adam(parameters.values(), RATE, fused=True)
        losses = vmap(
            lambda own, inputs, labels: cross_entropy(functional_call(members[0], own, inputs), labels)
        )
        for rows in (
            torch.stack([batch_order(run, 0, examples) for run in range(runs)]).to(device).split(BATCH, dim=1)
        ):
            optimizer.zero_grad()
            losses(parameters, x[rows], y[rows]).sum().backward()
            optimizer.step()
        return parameters["1.weight"].detach().cpu()

    def agree(our: Tensor, their: Tensor) -> None:
        torch.testing.assert_close(our, their, rtol=0, atol=1e-3)

    yield Case("ensemble_loop", ours, {"PyTorch loop": loop}, agree)
    yield Case("ensemble_vmap", ours, {"torch.func.vmap": mapped}, agree)
