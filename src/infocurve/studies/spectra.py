"""Eigenvalues of any model's training loss along its run, from the solver that users call."""

import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from infocurve.config.curvature import ClassifierCurvature, RegressionCurvature
from infocurve.curvature.entropy import submanifold_entropy
from infocurve.curvature.jeffreys import crossing_step
from infocurve.curvature.model_spectrum import Spectrum, spectrum
from infocurve.data.split import fitted_examples
from infocurve.devices.choice import choose_device, describe
from infocurve.logs.schedule import thin
from infocurve.storage.parquet import read_table, write_table
from infocurve.storage.schemas import CLASSIFIER_EIGENVALUES, ENTROPIES, STUDENT_EIGENVALUES
from infocurve.studies.kept_runs import KeptRun, kept_runs
from infocurve.training.loop.blocks import ClassifierBlock, RegressorBlock, Runtime
from infocurve.training.loop.driver import Checkpoint, drive


def extract_curvature(
    block: ClassifierBlock | RegressorBlock,
    settings: ClassifierCurvature,
    inputs: Mapping[str, Path],
    outputs: Mapping[str, Path],
    runtime: Runtime,
) -> None:
    """Write the `eigenvalues`, and a regression's `entropies`. The files are named as in the job's rule."""
    device = choose_device(runtime.device)
    path = outputs["eigenvalues"].with_name("curvature_checkpoint.bin")
    checkpoint = Checkpoint(path, runtime.identity, runtime.checkpoint_seconds)
    solves = _Solves(block, settings, inputs, device)
    drive(solves, checkpoint)

    steps: list[dict[str, Any]] = [{"experiment": block.experiment} | row for row in solves.rows]
    pairs = [
        row | {"rank": rank, "value": value, "residual": residual}
        for row in steps
        for rank, (value, residual) in enumerate(zip(row["values"], row["residuals"], strict=True), 1)
    ]
    schema = CLASSIFIER_EIGENVALUES if isinstance(block, ClassifierBlock) else STUDENT_EIGENVALUES
    write_table(pa.Table.from_pylist(pairs, schema), outputs["eigenvalues"], device=describe(device))
    if isinstance(block, RegressorBlock):
        for row in steps:
            row["above_threshold"] = sum(value > settings.threshold for value in row["values"])
            row["submanifold_volume"] = float(np.exp(row["submanifold_entropy"]))
        write_table(pa.Table.from_pylist(steps, ENTROPIES), outputs["entropies"], device=describe(device))
    checkpoint.remove()


def _squared_error(outputs: Tensor, targets: Tensor) -> Tensor:
    return torch.nn.functional.mse_loss(outputs[:, 0], targets)


class _Solves:
    """A learner whose every update solves one snapshot. After a resume, the first solve starts cold."""

    def __init__(
        self,
        block: ClassifierBlock | RegressorBlock,
        settings: ClassifierCurvature,
        inputs: Mapping[str, Path],
        device: torch.device,
    ) -> None:
        self._block, self._settings, self._data = block, settings, inputs.get("data")
        self._wanted = _wanted_steps(inputs, settings.steps, isinstance(block, RegressorBlock))
        self.steps = sum(map(len, self._wanted.values()))
        self._snapshots = self._each(
            kept_runs(block, self._data, inputs["weights"], settings.examples, device)
        )
        self.rows: list[dict[str, Any]] = []
        self._last: Spectrum | None = None

    def _each(self, runs: Iterator[KeptRun]) -> Iterator[tuple[KeptRun, int]]:
        for run in runs:
            self._last, self._scale = None, self._scale_of(run)
            yield from ((run, step) for step in self._wanted[run.run])

    def _scale_of(self, run: KeptRun) -> float:
        """Return the factor from the mean loss to the log-likelihood, N/2σ², if that is wanted."""
        block, settings = self._block, self._settings
        if not isinstance(settings, RegressionCurvature) or settings.scale == "mse":
            return 1
        assert isinstance(block, RegressorBlock)
        rows = fitted_examples(
            len(block.targets(self._data, run.run).dataset.y_train), block.recipe.validation
        )
        return rows * run.deviation**2 / (2 * run.noise)

    def observe(self, step: int) -> None:
        pass

    def update(self, step: int) -> None:
        (run, kept_step), settings = next(self._snapshots), self._settings
        values = residuals = [math.nan] * settings.k
        is_regression = isinstance(settings, RegressionCurvature)
        loss = _squared_error if is_regression else torch.nn.functional.cross_entropy
        if run.load(kept_step):
            self._last = found = spectrum(
                run.model,
                loss,
                (run.inputs, run.labels),
                k=settings.k,
                matrix="gauss_newton" if is_regression and settings.matrix == "fisher" else settings.matrix,
                order=getattr(settings, "order", "largest"),
                above=settings.threshold / self._scale,
                batch_size=settings.batch_size or self._block.recipe.batch_size,
                start=self._last,
            )
            values, residuals = (
                (self._scale * found.values).tolist(),
                (self._scale * found.residuals).tolist(),
            )
        keys = {"noise": run.noise, "noise_kind": run.noise_kind, "run": run.run, "step": kept_step}
        entropy = float(submanifold_entropy(values, settings.threshold))
        self.rows.append(keys | {"values": values, "residuals": residuals, "submanifold_entropy": entropy})

    def state_dict(self) -> dict[str, Any]:
        return {"rows": self.rows}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.rows = state["rows"]
        for _ in self.rows:
            next(self._snapshots)


def _wanted_steps(inputs: Mapping[str, Path], count: int, is_regression: bool) -> dict[int, list[int]]:
    """Return `count` of each run's kept steps, evenly spread, and a regression's crossing."""
    kept = read_table(inputs["weights"], ["run", "step"]).to_pandas().groupby("run")["step"]
    wanted = {int(run): thin(steps.tolist(), count) for run, steps in kept}
    if is_regression:
        for run, own in read_table(inputs["losses"]).to_pandas().groupby("run"):
            crossing = crossing_step(own["step"], own["train_mse"], own["teacher_mse"])
            if crossing is not None:
                wanted[run] = sorted({*wanted[run], crossing})
    return wanted
