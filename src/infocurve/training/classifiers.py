"""Minibatch training of a block of classifiers on noisy labels, and the raw logs that it leaves."""

import math
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from infocurve.data.dataset import Dataset
from infocurve.data.split import fitted_examples
from infocurve.devices import choose_device, describe
from infocurve.models.build import build_classifier
from infocurve.schedule import logged_steps, thin
from infocurve.seeds import Stream, seed
from infocurve.storage.parquet import table_writer, tidy, write_table
from infocurve.storage.schemas import CLASSIFIER_LOSSES, KEYS, PREDICTIONS
from infocurve.storage.weights import write_weights
from infocurve.training.blocks import ClassifierBlock, Site
from infocurve.training.driver import Checkpoint, Records, drive

_ORDER_GENERATOR = torch.Generator()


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
        block: ClassifierBlock,
        dataset: Dataset,
        device: torch.device,
        dtype: torch.dtype = torch.float32,
    ) -> None:
        self.runs, self._recipe = block.seeds, block.recipe
        self._x, self._x_test = (torch.from_numpy(x).to(device, dtype) for x in dataset.inputs())
        labels = block.noise.labels(dataset.y_train, dataset.classes, Stream.TRAIN_NOISE, self.runs)
        self._host_labels, self._labels = labels, torch.from_numpy(labels).to(device)
        self._fitted = fitted_examples(len(self._x), self._recipe.validation)

        members = [build_classifier(block.model, run, self._x, dataset.classes) for run in self.runs]
        started = (back_end.start(members, self._x, self._recipe) for back_end in block.back_ends)
        self.networks = next(filter(None, started))

        self._batches = math.ceil(self._fitted / self._recipe.batch_size)
        self.steps = self._batches * self._recipe.epochs
        self.logged = logged_steps(self.steps, self._recipe.log_ratio)
        self.snapshot_steps = thin(self.logged, block.snapshots)
        self._due = set(self.logged)
        self._epoch = -1
        self.log, self.snapshots = Records(len(self.logged)), Records(len(self.snapshot_steps))

    def update(self, step: int) -> None:
        epoch, batch = divmod(step, self._batches)
        if epoch != self._epoch:
            self._shuffle(epoch)
        size = self._recipe.batch_size
        rows, labels = (part[:, batch * size : (batch + 1) * size].long() for part in self._shuffled)
        self.networks.update(rows, labels, step, epoch)

    def observe(self, step: int) -> None:
        if step not in self._due:
            return
        train_loss, train_error = self._score(
            slice(min(self._fitted, self._recipe.loss_examples or self._fitted))
        )
        predictions = [
            self.networks.logits(x).max(dim=1).indices for x in self._x_test.split(self.networks.chunk)
        ]
        self.log.append(
            {
                "y_pred": torch.cat(predictions, dim=1).short(),
                "train_loss": train_loss,
                "train_error": train_error,
                "validation_error": self._score(slice(self._fitted, None))[1],
            }
        )
        if step in self.snapshot_steps:
            self.snapshots.append(self.networks.tensors())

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
        for start in range(0, len(x), self.networks.chunk):
            chunk = slice(start, start + self.networks.chunk)
            logits, y = self.networks.logits(x[chunk]), labels[:, chunk].long()
            loss -= logits.log_softmax(dim=1).gather(1, y[:, None]).sum(dim=(1, 2))
            errors += (logits.max(dim=1).indices != y).sum(dim=1)
        return loss / len(x), errors / len(x)

    def state_dict(self) -> dict[str, Any]:
        return {
            "tensors": self.networks.tensors(),
            "networks": self.networks.state_dict(),
            "random": torch.get_rng_state(),
            "cuda_random": torch.cuda.get_rng_state() if self._x.is_cuda else None,
            "log": self.log.state_dict(),
            "snapshots": self.snapshots.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, tensor in self.networks.tensors().items():
            tensor.copy_(state["tensors"][name])
        self.networks.load_state_dict(state["networks"])
        torch.set_rng_state(state["random"])
        if self._x.is_cuda and state["cuda_random"] is not None:
            torch.cuda.set_rng_state(state["cuda_random"])
        self.log.load_state_dict(state["log"], self._x.device)
        self.snapshots.load_state_dict(state["snapshots"], self._x.device)


def train_classifiers(
    block: ClassifierBlock, data: Path, predictions: Path, losses: Path, weights: Path, site: Site
) -> None:
    chosen, dataset = choose_device(site.device), Dataset.load(data)
    checkpoint = Checkpoint(weights.with_name("checkpoint.bin"), site)
    learner = Classifiers(block, dataset, chosen)
    drive(learner, checkpoint)

    keys = {"experiment": block.experiment, "noise": block.noise.rate}
    runs, steps, device = np.array(learner.runs)[:, None], np.array(learner.logged), describe(chosen)
    log, snapshots = learner.log.by_run(), learner.snapshots.by_run()
    y_true = block.noise.labels(dataset.y_test, dataset.classes, Stream.TEST_NOISE, learner.runs)
    with table_writer(predictions, PREDICTIONS, device=device) as writer:
        for run, labels, y_pred in zip(learner.runs, y_true, log.pop("y_pred"), strict=True):
            columns = {"y_true": labels, "y_pred": y_pred, "y_clean": dataset.y_test}
            writer.write_table(tidy(PREDICTIONS, **keys, run=run, step=steps[:, None], **columns))
    write_table(tidy(CLASSIFIER_LOSSES, **keys, run=runs, step=steps, **log), losses, device=device)
    kept = (
        (
            tidy(pa.schema(KEYS), **keys, run=run, step=learner.snapshot_steps),
            {name: stack[member] for name, stack in snapshots.items()},
        )
        for member, run in enumerate(learner.runs)
    )
    write_weights(weights, kept, device)
    checkpoint.remove()
