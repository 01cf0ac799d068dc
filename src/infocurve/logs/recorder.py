"""Logging predictions from anybody's training loop."""

import operator
import weakref
from bisect import bisect_left, insort
from pathlib import Path
from types import TracebackType
from typing import Any, Self

import numpy as np
import pyarrow as pa

from infocurve.errors import InputError
from infocurve.logs.arrays import labels_of, predictions_of, to_numpy
from infocurve.logs.recorded_parts import Parts
from infocurve.schedule import geometric_steps


class Recorder:
    """Writes a prediction log into `folder`: a Parquet file for each step and split, whole or not at all.

    A step is written as soon as the loop moves on to another. To continue after a crash, open the same
    folder and `run` again; a step that is recorded a second time replaces the first. Each step that is
    `due` is about `ratio` times the one before.
    """

    def __init__(self, folder: str | Path, run: str | int = 0, *, ratio: float = 1.3) -> None:
        if not 1 <= ratio < np.inf:
            raise InputError(f"ratio is {ratio}, but must be 1 or more.")
        self._schedule = geometric_steps(ratio)
        self._scheduled = [next(self._schedule)]
        self._parts = Parts(Path(folder).absolute(), str(run))
        self._visited = sorted(self._parts.inherited)
        weakref.finalize(self, self._parts.salvage)

    def due(self, step: int) -> bool:
        """Whether the geometric schedule has reached a new step since the last visit before this one."""
        step = _whole(step)
        self._parts.move_to(step)
        earlier = bisect_left(self._visited, step)
        previous = self._visited[earlier - 1] if earlier else -1
        while self._scheduled[-1] <= previous:
            self._scheduled.append(next(self._schedule))
        if self._scheduled[bisect_left(self._scheduled, previous + 1)] > step:
            return False
        insort(self._visited, step)
        return True

    def add(self, step: int, y_true: Any, y_pred: Any, *, split: str = "test", y_clean: Any = None) -> None:
        """Add one batch. `y_pred` holds the predicted classes, or a row of scores for each example."""
        step = _whole(step)
        labels = labels_of(to_numpy(y_true), f"y_true at step {step}")
        batch = {
            "y_true": labels,
            "y_pred": predictions_of(to_numpy(y_pred), labels, f"y_pred at step {step}"),
        }
        if y_clean is not None:
            batch["y_clean"] = labels_of(to_numpy(y_clean), f"y_clean at step {step}")
        for name, values in batch.items():
            if len(values) != len(labels):
                raise InputError(f"step {step} has {len(labels)} labels, but {len(values)} values in {name}.")
        columns = {name: _classes(values, f"{name} at step {step}") for name, values in batch.items()}
        if len(labels):
            self._parts.add(step, str(split), columns)

    def close(self) -> None:
        """Write the last step."""
        self._parts.write()
        self._parts.warn_of_leftovers()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        if error is None:
            self.close()
        else:
            self._parts.salvage()


def _whole(step: Any) -> int:
    if not hasattr(step, "__index__") or step < 0:
        raise InputError(f"a step is a whole number from 0 up, not {step!r}.")
    return operator.index(step)


def _classes(values: np.ndarray, where: str) -> pa.Array:
    """Integers or names, so that a mistake stops the run at once and not when its log is read."""
    if values.dtype.kind in "OSU":
        if any(value is None or value != value for value in values):
            raise InputError(f"{where} has a missing value.")
        return pa.array(values.astype(str))
    if len(odd := values[~np.isfinite(values) | (values != np.floor(values))]):
        raise InputError(
            f"{where} holds {odd[0]:.4g}. Give classes, or a score for each class of an example."
        )
    return pa.array(values.astype(np.int64))
