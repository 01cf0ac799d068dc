"""Minibatch training of a block of classifiers on noisy labels, and the raw logs that it leaves."""

import math
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from infocurve.data.dataset import Dataset
from infocurve.data.extent import Extent
from infocurve.data.split import fitted_examples
from infocurve.devices.choice import choose_device, describe
from infocurve.logs.schedule import logged_steps, thin
from infocurve.models.build import build_classifier
from infocurve.models.size import network_of
from infocurve.storage.parquet import table_writer, tidy, write_table
from infocurve.storage.schemas import CLASSIFIER_LOSSES, KEYS, PREDICTIONS, TRANSITIONS
from infocurve.storage.weights import write_weights
from infocurve.training.back_ends.catalogue import BackEnd, Work, fastest
from infocurve.training.loop.blocks import ClassifierBlock, Runtime
from infocurve.training.loop.driver import Checkpoint, Records, drive, stop_if_asked
from infocurve.training.loop.groups import CHECKPOINT, Logs, train_in_groups
from infocurve.training.loop.inputs import Inputs, batch_order
from infocurve.training.loop.score_log import ScoreLog, write_scores
from infocurve.training.recipes.noise import realised_table
from infocurve.training.trained import Blueprint
from infocurve.training.user_code.objectives import Task


class Classifiers:
    """The learner of a block of classifiers, which one back end trains all at once."""

    def __init__(
        self,
        block: ClassifierBlock,
        dataset: Dataset,
        device: torch.device,
        dtype: torch.dtype = torch.float32,
        workers: int = 0,
        back_end: BackEnd | None = None,
    ) -> None:
        """`back_end` is by default the fastest on this device."""
        self.runs, self._recipe = block.seeds, block.recipe
        self._on_gpu = device.type == "cuda"
        self._x, self._x_test = Inputs.of(dataset, block.model, device, dtype)
        self.scaling = self._x.scaling
        self.labels, self._dataset = block.noise.draw(dataset, self.runs), dataset
        self._labels = torch.from_numpy(self.labels.train).to(device)
        self._fitted = fitted = fitted_examples(len(self._x), self._recipe.validation)

        members = [build_classifier(block.model, run, self._x[:2], dataset.classes) for run in self.runs]
        own = self.labels.train[0, :fitted]
        task = Task(self.runs[0], dataset, block.noise, own, block.model, self._validation_loss, workers)
        self.back_end = back_end or fastest(_work(block, dataset, device.type))
        self.networks = self.back_end.start(members, self._x, self._recipe, task)

        self._batches = math.ceil(self._fitted / self._recipe.batch_size)
        self.steps = self._batches * self._recipe.epochs
        self.logged = logged_steps(self.steps, self._recipe.log_ratio)
        self.snapshot_steps = thin(self.logged, block.snapshots)
        self._due = set(self.logged)
        self._epoch = -1
        self.log, self.snapshots = Records(len(self.logged)), Records(len(self.snapshot_steps))
        examples = self._x, self.labels.train[:, :fitted]
        self.score_log = (
            ScoreLog(self.networks, *examples, self.logged, self._batches) if block.audit else None
        )

    def update(self, step: int) -> None:
        epoch, batch = divmod(step, self._batches)
        if epoch != self._epoch:
            self._shuffle(epoch)
        rows, labels = self._shuffled[batch]
        self.networks.update(rows, labels, step, epoch)

    def observe(self, step: int) -> None:
        """Log the step once all its passes are done, so that an interrupted one leaves no trace."""
        record = self._evaluate() if step in self._due else None
        if self.score_log:
            self.score_log.observe(step)
        if record:
            self.log.append(record)
        if step in self.snapshot_steps:
            self.snapshots.append(self.networks.tensors())

    def _evaluate(self) -> dict[str, Tensor]:
        scored = min(self._fitted, self._recipe.loss_examples or self._fitted)
        train_loss, train_error = self._score(range(scored))
        predictions = [self._predict(self._x_test[rows]) for rows in self._chunks(range(len(self._x_test)))]
        return {
            "y_pred": torch.cat(predictions, dim=1).short(),
            "train_loss": train_loss,
            "train_error": train_error,
            "validation_error": self._score(range(self._fitted, len(self._x)))[1],
        }

    def _shuffle(self, epoch: int) -> None:
        """Fetch this epoch's batches of rows and their labels, which is cheaper now, run by run."""
        rows, labels = (
            torch.empty(len(self.runs), self._fitted, dtype=dtype, pin_memory=self._on_gpu)
            for dtype in (torch.int32, torch.int16)
        )
        for run, own in zip(self.runs, rows, strict=True):
            batch_order(run, epoch, self._fitted, out=own)
        for known, own_rows, own_labels in zip(self.labels.train, rows.numpy(), labels.numpy(), strict=True):
            own_labels[:] = known.take(own_rows)
        self._epoch = epoch
        sent = (part.to(self._x.device, non_blocking=True) for part in (rows, labels))
        self._shuffled = [*zip(*(part.split(self._recipe.batch_size, dim=1) for part in sent), strict=True)]

    def _chunks(self, rows: range) -> Iterator[slice]:
        size = self.networks.chunk
        for start in rows[::size]:
            stop_if_asked()
            yield slice(start, min(start + size, rows.stop))

    def _predict(self, x: Tensor) -> Tensor:
        return self.networks.logits(x).max(dim=1).indices

    def _score(self, rows: range) -> tuple[Tensor, Tensor]:
        """Return each run's mean cross-entropy and error on these noisy training rows; NaN on none."""
        loss, errors = self._labels.new_zeros(2, len(self.runs), dtype=torch.float64)
        for chunk in self._chunks(rows):
            logits, y = self.networks.logits(self._x[chunk]), self._labels[:, chunk].long()
            loss -= logits.log_softmax(dim=1).gather(1, y[:, None]).sum(dim=(1, 2))
            errors += (logits.max(dim=1).indices != y).sum(dim=1)
        return loss / len(rows), errors / len(rows)

    def _validation_loss(self) -> float:
        return self._score(range(self._fitted, len(self._x)))[0].item()

    def transitions(self) -> Iterator[dict[str, Any]]:
        """Yield each run's realised noise, cell by cell, and how many wrong labels it now predicts."""
        dataset, labels = self._dataset, self.labels.train
        wrong, followed = labels != dataset.y_train, np.zeros(labels.shape, bool)
        rows = np.flatnonzero(wrong.any(axis=0))
        for some in (rows[chunk] for chunk in self._chunks(range(len(rows)))):
            predicted = self._predict(self._x[torch.from_numpy(some).to(self._x.device)])
            followed[:, some] = predicted.cpu().numpy() == labels[:, some]
        on_test = self.log[-1]["y_pred"].cpu().numpy() == self.labels.test
        fitted, held_out = np.s_[..., : self._fitted], np.s_[..., self._fitted :]
        parts = {
            "train": (dataset.y_train[fitted], labels[fitted], followed[fitted]),
            "validation": (dataset.y_train[held_out], labels[held_out], followed[held_out]),
            "test": (dataset.y_test, self.labels.test, on_test),
        }
        for member, run in enumerate(self.runs):
            for part, (clean, given, matches) in parts.items():
                counts = realised_table(clean, given[member], dataset.classes)
                hits = matches[member] & (given[member] != clean)
                memorised = realised_table(clean[hits], given[member][hits], dataset.classes)
                y_clean, y_true = cells = counts.nonzero()
                keys = {"run": run, "part": part, "y_clean": y_clean, "y_true": y_true}
                yield keys | {"count": counts[cells], "memorised": memorised[cells]}

    def state_dict(self) -> dict[str, Any]:
        return {
            "first_run": self.runs.start,
            "tensors": self.networks.tensors(),
            "networks": self.networks.state_dict(),
            "log": self.log.state_dict(),
            "snapshots": self.snapshots.state_dict(),
            "score_log": self.score_log and self.score_log.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Load the state of these runs, or of a wider block that holds them."""
        if len(next(iter(state["tensors"].values()))) > len(self.runs):
            first = self.runs.start - state["first_run"]
            state = _of_runs(state, slice(first, first + len(self.runs)))
        self.networks.load_state_dict(state["networks"])  # first, since it may refuse
        for name, tensor in self.networks.tensors().items():
            tensor.copy_(state["tensors"][name])
        self.log.load_state_dict(state["log"], self._x.device)
        self.snapshots.load_state_dict(state["snapshots"], self._x.device)
        if self.score_log:
            self.score_log.load_state_dict(state["score_log"])


def _work(block: ClassifierBlock, dataset: Dataset, device: str) -> Work:
    extent = Extent.of(dataset)
    network = network_of(block.model, extent)
    return Work(block.model, block.recipe, extent, network, "cpu" if device == "cpu" else "cuda")


def _of_runs(state: Any, runs: slice) -> Any:
    if isinstance(state, dict):
        return {name: _of_runs(part, runs) for name, part in state.items()}
    return state[runs] if isinstance(state, Tensor) else state


def train_classifiers(block: ClassifierBlock, data: Path, logs: Logs, runtime: Runtime) -> None:
    """Train the block on the data set in `data`, and write its `logs`, which are named as in its rule."""
    dataset = Dataset.load(data)
    work = _work(block, dataset, runtime.device)
    back_end, memory = fastest(work), math.inf
    if back_end.stacks and runtime.device != "cpu":
        # By the card's whole memory, and not by what is free, so that one command gives the same bits.
        memory = torch.cuda.get_device_properties().total_memory / runtime.jobs_per_gpu

    def train(seeds: range, files: Logs, source: Path | None) -> None:
        device = choose_device(runtime.device)
        group = block.model_copy(update={"runs": (seeds.start, seeds.stop)})
        path = files["weights"].with_name(CHECKPOINT)
        checkpoint = Checkpoint(path, runtime.identity, runtime.checkpoint_seconds, source)
        learner = Classifiers(group, dataset, device, workers=runtime.workers, back_end=back_end)
        with closing(learner.networks):
            runtime.on_built()
            drive(learner, checkpoint, lambda: _write_logs(learner, group, dataset, files, describe(device)))
        checkpoint.remove()

    train_in_groups(block.seeds, logs, back_end.at_once(work, memory), train, runtime.isolate)


def _write_logs(
    learner: Classifiers, block: ClassifierBlock, dataset: Dataset, files: Logs, device: str
) -> None:
    keys = {"experiment": block.experiment, "noise": learner.labels.rate, "noise_kind": block.noise.tag}
    made: dict[str, Any] = {"parameters": {"back_end": learner.back_end.name}, "device": device}
    cells = pa.concat_tables(tidy(TRANSITIONS, **keys, **columns) for columns in learner.transitions())
    runs, steps = np.array(learner.runs)[:, None], np.array(learner.logged)
    log, snapshots = learner.log.by_run(), learner.snapshots.by_run()
    with table_writer(files["predictions"], PREDICTIONS, **made) as writer:
        for run, labels, y_pred in zip(learner.runs, learner.labels.test, log.pop("y_pred"), strict=True):
            stop_if_asked()
            columns = {"y_true": labels, "y_pred": y_pred, "y_clean": dataset.y_test}
            writer.write_table(tidy(PREDICTIONS, **keys, run=run, step=steps[:, None], **columns))
    write_table(tidy(CLASSIFIER_LOSSES, **keys, run=runs, step=steps, **log), files["losses"], **made)
    kept = (
        (
            tidy(pa.schema(KEYS), **keys, run=run, step=learner.snapshot_steps),
            {name: stack[member] for name, stack in snapshots.items()},
        )
        for member, run in enumerate(learner.runs)
    )
    last = {name: stack[0, -1] for name, stack in snapshots.items()}
    blueprint = Blueprint.of(block.model, dataset, learner.scaling).answering(learner.runs[0], last)
    parameters = made["parameters"] | {"classifier": blueprint.model_dump(mode="json")}
    write_weights(files["weights"], kept, device, parameters)
    write_table(cells.combine_chunks(), files["transitions"], **made)
    if "scores" in files:
        write_scores(learner.score_log, keys, learner.runs, files["scores"], files["changes"], **made)
