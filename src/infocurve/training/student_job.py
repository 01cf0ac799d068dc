"""Train a block of students, and write their losses and weights."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from infocurve.devices import choose_device, describe
from infocurve.storage.parquet import tidy, write_table
from infocurve.storage.schemas import KEYS, STUDENT_LOSSES
from infocurve.storage.weights import Tensors, write_weights
from infocurve.training.checkpoint import Checkpoint
from infocurve.training.driver import drive
from infocurve.training.regression import Students


def train_students(
    spec: Mapping[str, Any], outputs: Mapping[str, str], device: str, checkpoint_seconds: float
) -> None:
    chosen = choose_device(device)
    checkpoint = Checkpoint(Path(outputs["weights"]).with_name("checkpoint.bin"), spec, checkpoint_seconds)
    learner = Students(spec, chosen)
    drive(learner, checkpoint)

    losses = tidy(
        STUDENT_LOSSES,
        experiment=spec["experiment"],
        noise=[[teacher.noise_variance] for teacher in learner.teachers],
        run=np.array(learner.runs)[:, None],
        step=np.arange(learner.steps + 1),
        **learner.log.by_run(),
    )
    write_table(losses, outputs["losses"], spec, describe(chosen))
    write_weights(outputs["weights"], _snapshots(learner, spec["experiment"]), spec, describe(chosen))
    checkpoint.remove()


def _snapshots(learner: Students, experiment: str) -> Iterator[tuple[pa.Table, Tensors]]:
    """Each run's regular snapshots, with the one at its crossing in its place among them."""
    regular = learner.snapshots.by_run()
    extra = {name: tensor.cpu().numpy()[:, None] for name, tensor in learner.at_crossing.items()}
    for member, teacher in enumerate(learner.teachers):
        steps, rows = np.unique(
            [*learner.snapshot_steps, int(learner.crossing_step[member])], return_index=True
        )
        keys = tidy(
            pa.schema(KEYS), experiment=experiment, noise=teacher.noise_variance, run=teacher.run, step=steps
        )
        yield (
            keys,
            {name: np.concatenate([regular[name][member], extra[name][member]])[rows] for name in regular},
        )
