"""Eigenvalues of a classifier's training loss along its run, from the solver that users call."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from infocurve.config.curvature import ClassifierCurvature
from infocurve.curvature.entropy import submanifold_entropy
from infocurve.curvature.model_spectrum import Spectrum, spectrum
from infocurve.data.dataset import Dataset
from infocurve.data.split import fitted_examples
from infocurve.devices.choice import choose_device, describe
from infocurve.models.build import build_classifier, load_snapshot
from infocurve.storage.parquet import read_table, tidy, write_table
from infocurve.storage.schemas import CLASSIFIER_EIGENVALUES
from infocurve.storage.weights import read_weights
from infocurve.training.loop.blocks import ClassifierBlock, Runtime
from infocurve.training.loop.driver import Checkpoint, drive
from infocurve.training.loop.inputs import Inputs


def extract_curvature(
    block: ClassifierBlock,
    settings: ClassifierCurvature,
    data: Path,
    weights: Path,
    output: Path,
    runtime: Runtime,
) -> None:
    device = choose_device(runtime.device)
    checkpoint = Checkpoint(
        output.with_name("curvature_checkpoint.bin"), runtime.identity, runtime.checkpoint_seconds
    )
    solves = _Solves(block, settings, Dataset.load(data), weights, device)
    drive(solves, checkpoint)
    keys = {"experiment": block.experiment, "noise": solves.rate, "noise_kind": block.noise.tag}
    table = pa.concat_tables(tidy(CLASSIFIER_EIGENVALUES, **keys, **row) for row in solves.rows)
    write_table(table, output, device=describe(device))
    checkpoint.remove()


class _Solves:
    """A learner whose every update solves one snapshot. After a resume, the first solve starts cold."""

    def __init__(
        self,
        block: ClassifierBlock,
        settings: ClassifierCurvature,
        dataset: Dataset,
        weights: Path,
        device: torch.device,
    ) -> None:
        self._block, self._settings, self._dataset = block, settings, dataset
        fitted = fitted_examples(len(dataset.y_train), block.recipe.validation)
        self._x = Inputs.of(dataset, block.model, device)[0][: min(fitted, settings.examples or fitted)]
        self.rate = block.noise.draw(dataset, block.seeds[:1]).rate
        self._snapshots = (
            (run, int(step), {name: stack[row] for name, stack in tensors.items()})
            for run, steps, tensors in read_weights(weights)
            for row, step in enumerate(steps)
        )
        self.steps = len(read_table(weights, ["step"]))
        self.rows: list[dict[str, Any]] = []
        self._run: int | None = None
        self._last: Spectrum | None = None

    def observe(self, step: int) -> None:
        pass

    def update(self, step: int) -> None:
        (run, logged_step, snapshot), settings = next(self._snapshots), self._settings
        if run != self._run:
            self._begin(run)
        values = residuals = [math.nan] * settings.k
        entropy = math.nan
        if all(np.isfinite(tensor).all() for tensor in snapshot.values()):
            load_snapshot(self._model, snapshot)
            self._last = found = spectrum(
                self._model,
                torch.nn.functional.cross_entropy,
                (self._x, self._y),
                k=settings.k,
                matrix=settings.matrix,
                above=settings.threshold,
                batch_size=settings.batch_size or self._block.recipe.batch_size,
                start=self._last,
            )
            values, residuals = found.values.tolist(), found.residuals.tolist()
            entropy = float(submanifold_entropy(values, settings.threshold))
        pairs = {"rank": list(range(1, len(values) + 1)), "value": values, "residual": residuals}
        self.rows.append({"run": run, "step": logged_step, **pairs, "submanifold_entropy": entropy})

    def _begin(self, run: int) -> None:
        block, dataset = self._block, self._dataset
        labels = block.noise.draw(dataset, [run]).train
        self._y = torch.from_numpy(labels[0, : len(self._x)]).to(self._x.device, torch.int64)
        self._model = build_classifier(block.model, run, self._x, dataset.classes)
        self._run, self._last = run, None

    def state_dict(self) -> dict[str, Any]:
        return {"rows": self.rows}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.rows = state["rows"]
        for _ in self.rows:
            next(self._snapshots)
