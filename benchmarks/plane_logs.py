"""Made-up prediction logs of any size."""

from pathlib import Path

import numpy as np
import pyarrow as pa

from infocurve.storage.parquet import table_writer


def write_log(path: Path, runs: int, steps: int, examples: int, classes: int) -> None:
    """Runs that go from guessing to 90% accuracy, in row groups of about a million rows, as pandas writes."""
    rng = np.random.default_rng(0)
    labels = rng.integers(classes, size=examples, dtype=np.int32)
    schema = pa.schema({"run": pa.int32(), "step": pa.int64(), "y_true": pa.int32(), "y_pred": pa.int32()})
    points = np.arange(runs * steps)
    with table_writer(path, schema) as writer:
        for group in np.array_split(points, -(-len(points) * examples // 2**20)):
            run, step = np.divmod(np.repeat(group, examples), steps)
            y_true = np.tile(labels, len(group))
            right = rng.random(len(run)) < 0.9 * step / (steps - 1)
            y_pred = np.where(right, y_true, rng.integers(classes, size=len(run)))
            writer.write_table(pa.table([run, step, y_true, y_pred], schema=schema))
