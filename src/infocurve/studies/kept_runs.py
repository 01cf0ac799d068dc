"""A trained run as its kept weights and its examples, from which anything can be measured afterwards."""

from collections.abc import Collection, Iterator
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from infocurve.data.dataset import Dataset
from infocurve.data.split import fitted_examples
from infocurve.models.build import build_network, load_snapshot
from infocurve.storage.weights import Tensors, read_weights
from infocurve.training.loop.blocks import AnyBlock, ClassifierBlock
from infocurve.training.loop.inputs import Inputs

_FEW = 16  # examples, on which a diverged model shows


@dataclass(frozen=True)
class KeptRun:
    """One seed. Its labels are as it was trained on them: noisy, and for a regression standardised."""

    run: int
    steps: list[int]
    tensors: Tensors
    model: nn.Module
    outputs: int
    inputs: Tensor  # the first fitted rows
    labels: Tensor
    test_inputs: Tensor  # the first test rows, whose labels have no noise added
    test_labels: Tensor
    noise: float
    noise_kind: str | None
    deviation: float = 1  # by which a regression's targets were divided

    def load(self, step: int) -> bool:
        """Give the model its weights of this step, in evaluation mode. Return False if it has diverged."""
        snapshot = {name: stack[self.steps.index(step)] for name, stack in self.tensors.items()}
        load_snapshot(self.model, snapshot)
        self.model.eval().zero_grad()
        if not all(np.isfinite(tensor).all() for tensor in snapshot.values()):
            return False
        with torch.no_grad():  # its loss overflows before its weights do
            return bool(self.model(self.inputs[:_FEW]).square().isfinite().all())

    def copy_of_the_model(self, step: int) -> nn.Module:
        """Return a copy of the model that has been loaded, or the model loaded again if there is none."""
        try:
            return deepcopy(self.model)
        except (RuntimeError, TypeError):
            self.load(step)
            return self.model


def kept_runs(
    block: AnyBlock,
    data: Path | None,
    weights: Path,
    examples: int | None,
    device: torch.device,
    seeds: Collection[int] | None = None,
) -> Iterator[KeptRun]:
    """Yield the block's runs, or those among `seeds`, each with at most this many `examples` of each part."""
    dataset = Dataset.load(data) if data else None
    held: tuple[Inputs, Inputs] | None = None
    for run, steps, tensors in read_weights(weights, seeds):
        labels: NDArray
        test_labels: NDArray
        noise: tuple[float, str | None, float]
        if isinstance(block, ClassifierBlock):
            assert dataset
            own, drawn = dataset, block.noise.draw(dataset, [run])
            labels, test_labels = drawn.train[0].astype(np.int64), dataset.y_test.astype(np.int64)
            noise = drawn.rate, block.noise.tag, 1.0
        else:
            targets = block.targets(data, run)
            own = targets.dataset
            labels, test_labels = (
                targets.standardised(y).astype(np.float32) for y in (own.y_train, own.y_test)
            )
            noise = targets.variance or 0, None, targets.deviation
        if held is None or dataset is None:  # each teacher has inputs of its own
            held = Inputs.of(own, block.model, device)
        fitted = fitted_examples(len(labels), block.recipe.validation)
        train, test = slice(min(fitted, examples or fitted)), slice(examples)
        x, x_test = held[0][train], held[1][test]
        y, y_test = torch.tensor(labels[train], device=device), torch.tensor(test_labels[test], device=device)
        model = build_network(block.model, run, x, own.outputs)
        yield KeptRun(run, steps.tolist(), tensors, model, own.outputs, x, y, x_test, y_test, *noise)
