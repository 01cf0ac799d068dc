"""Minibatch training of a block of classifiers on noisy labels."""

import math
from collections.abc import Mapping
from functools import cache
from typing import Any, Protocol

import torch
from torch import Tensor

from infocurve.data.dataset import Dataset
from infocurve.data.noise import noisy_labels
from infocurve.data.validation import fitted_examples
from infocurve.importing import resolve
from infocurve.models.build import build, check_classifier
from infocurve.schedule import logged_steps, thin
from infocurve.seeds import Stream, seed
from infocurve.training.optimizers import Optimizer, learning_rate
from infocurve.training.records import Records

_ORDER_GENERATOR = torch.Generator()


class Block(Protocol):
    """The models of a block: an `Ensemble`, or a `Single` module."""

    parameters: Tensor  # flat
    gradient: Tensor
    chunk: int  # examples to evaluate at a time

    def backward(self, rows: Tensor, labels: Tensor) -> None:
        """Fill `gradient` with the mean cross-entropy's on these training rows. Both are (runs, batch)."""

    def logits(self, x: Tensor) -> Tensor:
        """(runs, classes, examples), in evaluation mode, for inputs that all runs share."""

    def tensors(self) -> dict[str, Tensor]:
        """Live views of the state dict, each with the runs in front."""


def batch_order(run: int, epoch: int, examples: int) -> Tensor:
    """A function of its arguments alone, so a checkpoint needs no state for it."""
    _ORDER_GENERATOR.manual_seed(_order_seed(run) + epoch)
    return torch.randperm(examples, generator=_ORDER_GENERATOR, dtype=torch.int32)


@cache
def _order_seed(run: int) -> int:
    return seed(Stream.ORDER, run)


class Classifiers:
    def __init__(
        self,
        spec: Mapping[str, Any],
        dataset: Dataset,
        device: torch.device,
        dtype: torch.dtype = torch.float32,
    ) -> None:
        self.runs, self._training = range(*spec["runs"]), spec["training"]
        self._x, self._x_test = (torch.from_numpy(x).to(device, dtype) for x in dataset.inputs())
        labels = noisy_labels(dataset.y_train, dataset.classes, spec["noise"], Stream.TRAIN_NOISE, self.runs)
        self._host_labels, self._labels = labels, torch.from_numpy(labels).to(device)
        self._fitted = fitted_examples(len(self._x), self._training["validation"])

        facts = {"shape": self._x.shape[1:], "classes": dataset.classes}
        members = [build(spec["model"], run, **facts).to(device, dtype) for run in self.runs]
        check_classifier(members[0], self._x[:2], dataset.classes)
        self.block: Block = resolve(spec["block"])(members, self._x)
        self._optimizer = Optimizer(self.block.parameters, self._training)

        self._batches = math.ceil(self._fitted / self._training["batch_size"])
        self.steps = self._batches * self._training["epochs"]
        self.logged = logged_steps(self.steps, self._training["log_ratio"])
        self.snapshot_steps = thin(self.logged, spec["snapshots"])
        self._due = set(self.logged)
        self._epoch = -1
        self.log, self.snapshots = Records(len(self.logged)), Records(len(self.snapshot_steps))

    def update(self, step: int) -> None:
        epoch, batch = divmod(step, self._batches)
        if epoch != self._epoch:
            self._shuffle(epoch)
        size = self._training["batch_size"]
        self.block.backward(*(part[:, batch * size : (batch + 1) * size].long() for part in self._shuffled))
        self._optimizer.step(self.block.gradient, learning_rate(self._training, epoch), step)

    def observe(self, step: int) -> None:
        if step not in self._due:
            return
        train_loss, train_error = self._score(
            slice(min(self._fitted, self._training["loss_examples"] or self._fitted))
        )
        predictions = [self.block.logits(x).max(dim=1).indices for x in self._x_test.split(self.block.chunk)]
        self.log.append(
            {
                "y_pred": torch.cat(predictions, dim=1).short(),
                "train_loss": train_loss,
                "train_error": train_error,
                "validation_error": self._score(slice(self._fitted, None))[1],
            }
        )
        if step in self.snapshot_steps:
            self.snapshots.append(self.block.tensors())

    def _shuffle(self, epoch: int) -> None:
        """Each run's rows in this epoch's order, and their labels: cheaper fetched now, run by run."""
        rows, labels = (
            torch.empty(len(self.runs), self._fitted, dtype=dtype, pin_memory=self._x.is_cuda)
            for dtype in (torch.int32, torch.int16)
        )
        for run, known, own_rows, own_labels in zip(
            self.runs, self._host_labels, rows.numpy(), labels.numpy(), strict=True
        ):
            own_rows[:] = batch_order(run, epoch, self._fitted).numpy()
            own_labels[:] = known.take(own_rows)
        self._epoch = epoch
        self._shuffled = [part.to(self._x.device, non_blocking=True) for part in (rows, labels)]

    def _score(self, rows: slice) -> tuple[Tensor, Tensor]:
        """Each run's plain mean cross-entropy and its error, on these noisy training rows; NaN on none."""
        x, labels = self._x[rows], self._labels[:, rows]
        loss, errors = self._x.new_zeros(2, len(self.runs), dtype=torch.float64)
        for start in range(0, len(x), self.block.chunk):
            chunk = slice(start, start + self.block.chunk)
            logits, y = self.block.logits(x[chunk]), labels[:, chunk].long()
            loss -= logits.log_softmax(dim=1).gather(1, y[:, None]).sum(dim=(1, 2))
            errors += (logits.max(dim=1).indices != y).sum(dim=1)
        return loss / len(x), errors / len(x)

    def state_dict(self) -> dict[str, Any]:
        return {
            "tensors": self.block.tensors(),
            "moments": self._optimizer.moments,
            "random": torch.get_rng_state(),
            "cuda_random": torch.cuda.get_rng_state() if self._x.is_cuda else None,
            "log": self.log.state_dict(),
            "snapshots": self.snapshots.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, tensor in self.block.tensors().items():
            tensor.copy_(state["tensors"][name])
        self._optimizer.moments.copy_(state["moments"])
        torch.set_rng_state(state["random"])
        if self._x.is_cuda and state["cuda_random"] is not None:
            torch.cuda.set_rng_state(state["cuda_random"])
        self.log.load_state_dict(state["log"], self._x.device)
        self.snapshots.load_state_dict(state["snapshots"], self._x.device)
