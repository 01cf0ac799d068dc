"""Eigenvalues of a classifier's training loss along its run, from the solver that users call."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch

from infocurve.config.schema import ClassifierCurvature
from infocurve.curvature.entropy import submanifold_entropy
from infocurve.curvature.model_spectrum import spectrum
from infocurve.data.dataset import Dataset
from infocurve.data.split import fitted_examples
from infocurve.devices import choose_device, describe
from infocurve.models.build import build_classifier, load_snapshot
from infocurve.models.kinds import Architecture
from infocurve.seeds import Stream
from infocurve.storage.parquet import tidy, write_table
from infocurve.storage.schemas import EIGENVALUES
from infocurve.storage.weights import read_weights
from infocurve.training.blocks import Site
from infocurve.training.noise import Symmetric


@dataclass(frozen=True)
class TrainingLoss:
    """Whose cross-entropy it is, and on which rows and labels."""

    experiment: str
    model: Architecture
    noise: Symmetric
    validation: float
    data: Path


def extract_curvature(
    loss: TrainingLoss, settings: ClassifierCurvature, weights: Path, output: Path, site: Site
) -> None:
    device, dataset = choose_device(site.device), Dataset.load(loss.data)
    fitted = fitted_examples(len(dataset.y_train), loss.validation)
    x = torch.from_numpy(dataset.inputs()[0][:fitted][: settings.examples]).to(device)

    tables = []
    for run, steps, tensors in read_weights(weights):
        labels = loss.noise.labels(dataset.y_train, dataset.classes, Stream.TRAIN_NOISE, [run])
        data = x, torch.from_numpy(labels[0, : len(x)]).to(device, torch.int64)
        model, result = build_classifier(loss.model, run, x, dataset.classes), None
        for row, step in enumerate(steps):
            load_snapshot(model, {name: stack[row] for name, stack in tensors.items()})
            values = residuals = np.full(settings.k, np.nan)
            entropy = np.nan
            if all(np.isfinite(stack[row]).all() for stack in tensors.values()):
                result = spectrum(
                    model,
                    torch.nn.functional.cross_entropy,
                    data,
                    k=settings.k,
                    matrix=settings.matrix,
                    above=settings.threshold,
                    start=result,
                )
                values, residuals = result.values.cpu().numpy(), result.residuals.cpu().numpy()
                # An entropy over only some of the eigenvalues above the threshold would be too high.
                if result.converged:
                    entropy = float(submanifold_entropy(values, settings.threshold))
            keys = {"experiment": loss.experiment, "noise": loss.noise.rate, "run": run, "step": step}
            pairs = {"rank": np.arange(1, len(values) + 1), "value": values, "residual": residuals}
            tables.append(tidy(EIGENVALUES, **keys, **pairs, submanifold_entropy=entropy))
    write_table(pa.concat_tables(tables), output, device=describe(device))
