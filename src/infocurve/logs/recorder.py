"""Logging predictions from anybody's training loop."""

import hashlib
import operator
import re
import warnings
import weakref
from bisect import bisect_left, insort
from pathlib import Path
from types import TracebackType
from typing import Any, Self

import numpy as np
import pyarrow as pa

from infocurve.errors import InputError
from infocurve.logs.arrays import labels_of, predictions_of, to_numpy
from infocurve.logs.parquet import write_table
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
        self._parts = _Parts(Path(folder).absolute(), str(run))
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


class _Parts:
    """One run's files, and the batches of the step that is not yet in one."""

    def __init__(self, folder: Path, run: str) -> None:
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"cannot make the log's folder {folder}: {error.strerror}") from error
        self._folder, self._run = folder, run
        self._step = -1
        self._batches: dict[str, list[pa.RecordBatch]] = {}
        self._schema: pa.Schema | None = None
        self._written: set[int] = set()
        self._last_rows: dict[str, int] = {}
        names = (re.fullmatch(rf"{_digest(run)}-(\d+)-\w+\.parquet", part.name) for part in folder.iterdir())
        self.inherited = {int(name[1]) for name in names if name}

    def move_to(self, step: int) -> None:
        if step != self._step:
            self.write()
            self._step = step

    def add(self, step: int, split: str, columns: dict[str, pa.Array]) -> None:
        self.move_to(step)
        if step in self._written:
            raise InputError(
                f"step {step} is already written. Add a step's batches together, or start a new Recorder."
            )
        keys = {"run": self._run, "split": split, "step": step}
        rows = len(columns["y_true"])
        batch = pa.record_batch({name: pa.repeat(value, rows) for name, value in keys.items()} | columns)
        self._schema = self._schema or batch.schema
        if batch.schema != self._schema:
            raise InputError(
                f"a batch at step {step} differs from the first. Give y_clean always or never, "
                "and classes always as numbers or always as names."
            )
        self._batches.setdefault(split, []).append(batch)

    def write(self) -> None:
        for split, batches in self._batches.items():
            table = pa.Table.from_batches(batches)
            write_table(
                table, self._folder / f"{_digest(self._run)}-{self._step:012}-{_digest(split)}.parquet"
            )
            self._written.add(self._step)
            self._last_rows[split] = len(table)
        self._batches = {}

    def salvage(self) -> None:
        """Write the step in hand, but for a split that is smaller than last time, and so was cut short."""
        for split in list(self._batches):
            if sum(map(len, self._batches[split])) < self._last_rows.get(split, 0):
                warnings.warn(
                    f"step {self._step} was cut short, and is left out of {self._folder}.", stacklevel=1
                )
                del self._batches[split]
        self.write()

    def warn_of_leftovers(self) -> None:
        if self.inherited & self._written and max(self.inherited) > max(self._written):
            warnings.warn(
                f"{self._folder} still holds steps after {max(self._written)} from an earlier run. "
                "Give each new run its own name.",
                stacklevel=1,
            )


def _digest(name: str) -> str:
    """A run's or a split's name may hold anything, and a file's may not."""
    return hashlib.sha256(name.encode()).hexdigest()[:12]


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
