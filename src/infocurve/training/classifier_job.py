"""Train a block of classifiers, and write its predictions, losses and weights."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from infocurve.data.dataset import Dataset
from infocurve.data.noise import noisy_labels
from infocurve.devices import choose_device, describe
from infocurve.seeds import Stream
from infocurve.storage.parquet import table_writer, tidy, write_table
from infocurve.storage.schemas import CLASSIFIER_LOSSES, KEYS, PREDICTIONS
from infocurve.storage.weights import write_weights
from infocurve.training.checkpoint import Checkpoint
from infocurve.training.classification import Classifiers
from infocurve.training.driver import drive


def train_classifiers(
    spec: Mapping[str, Any], data: Path, outputs: Mapping[str, str], device: str, checkpoint_seconds: float
) -> None:
    chosen, dataset = choose_device(device), Dataset.load(data)
    checkpoint = Checkpoint(
        Path(outputs["weights"]).with_name("checkpoint.bin"), spec, checkpoint_seconds, data
    )
    learner = Classifiers(spec, dataset, chosen)
    drive(learner, checkpoint)

    keys = {"experiment": spec["experiment"], "noise": spec["noise"]}
    runs, steps, device = np.array(learner.runs)[:, None], np.array(learner.logged), describe(chosen)
    log, snapshots = learner.log.by_run(), learner.snapshots.by_run()
    y_true = noisy_labels(dataset.y_test, dataset.classes, spec["noise"], Stream.TEST_NOISE, learner.runs)
    with table_writer(outputs["predictions"], PREDICTIONS, spec, device) as writer:
        for run, labels, predictions in zip(learner.runs, y_true, log.pop("y_pred"), strict=True):
            columns = {"y_true": labels, "y_pred": predictions, "y_clean": dataset.y_test}
            writer.write_table(tidy(PREDICTIONS, **keys, run=run, step=steps[:, None], **columns))
    write_table(tidy(CLASSIFIER_LOSSES, **keys, run=runs, step=steps, **log), outputs["losses"], spec, device)
    weights = (
        (
            tidy(pa.schema(KEYS), **keys, run=run, step=learner.snapshot_steps),
            {name: stack[member] for name, stack in snapshots.items()},
        )
        for member, run in enumerate(learner.runs)
    )
    write_weights(outputs["weights"], weights, spec, device)
    checkpoint.remove()
