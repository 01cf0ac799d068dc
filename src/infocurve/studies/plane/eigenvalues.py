"""Eigenvalues of a classifier's training loss along its run, from the solver that users call."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from infocurve.curvature.entropy import submanifold_entropy
from infocurve.curvature.model_spectrum import spectrum
from infocurve.data.dataset import Dataset
from infocurve.data.noise import noisy_labels
from infocurve.data.validation import fitted_examples
from infocurve.devices import choose_device, describe
from infocurve.models.build import build
from infocurve.seeds import Stream
from infocurve.storage.parquet import tidy, write_table
from infocurve.storage.schemas import EIGENVALUES
from infocurve.storage.weights import read_weights


def extract_curvature(spec: Mapping[str, Any], inputs: Mapping[str, str], output: str, device: str) -> None:
    chosen, dataset, settings = choose_device(device), Dataset.load(inputs["data"]), spec["curvature"]
    fitted = fitted_examples(len(dataset.y_train), spec["validation"])
    x = torch.from_numpy(dataset.inputs()[0][:fitted][: settings["examples"]]).to(chosen)
    options = {"k": settings["k"], "matrix": settings["matrix"], "above": settings["threshold"]}
    tables = []
    for run, steps, tensors in read_weights(inputs["weights"]):
        labels = noisy_labels(
            dataset.y_train, dataset.classes, spec["noise"], Stream.TRAIN_NOISE, range(run, run + 1)
        )
        data = x, torch.from_numpy(labels[0, : len(x)]).to(chosen, torch.int64)
        model = build(spec["model"], run, shape=x.shape[1:], classes=dataset.classes).to(chosen)
        result = None
        for row, step in enumerate(steps):
            state = {name: torch.from_numpy(stack[row]) for name, stack in tensors.items()}
            model.load_state_dict(
                {name: state[name].view(like.shape) for name, like in model.state_dict().items()}
            )
            if all(tensor.isfinite().all() for tensor in state.values()):
                result = spectrum(model, torch.nn.functional.cross_entropy, data, **options, start=result)
                values, residuals = result.values.cpu().numpy(), result.residuals.cpu().numpy()
                # An entropy over only some of the eigenvalues above the threshold would be too high.
                entropy = submanifold_entropy(values, settings["threshold"]) if result.converged else np.nan
            else:
                values = residuals = entropy = np.full(settings["k"], np.nan)
            keys = {"experiment": spec["experiment"], "noise": spec["noise"], "run": run, "step": step}
            pairs = {"rank": np.arange(1, len(values) + 1), "value": values, "residual": residuals}
            tables.append(tidy(EIGENVALUES, **keys, **pairs, submanifold_entropy=entropy))
    write_table(pa.concat_tables(tables), output, spec, describe(chosen))
