"""The files in a Recorder's folder: one for each run, step and split."""

import hashlib
import re
import warnings
from pathlib import Path

import pyarrow as pa

from infocurve.errors import InputError
from infocurve.storage.parquet import write_table


class Parts:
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
