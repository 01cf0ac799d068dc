"""A user's own numbers along a training, as a Recorder keeps them beside its predictions."""

import hashlib
from collections.abc import Mapping
from itertools import count
from pathlib import Path
from typing import Any

import pyarrow as pa

from infocurve import InputError
from infocurve.logs.arrays import to_numpy
from infocurve.storage.parquet import write_table
from infocurve.storage.schemas import MEASUREMENTS

MEASUREMENTS_FOLDER = "_measurements"  # in a log's folder. Reading that as a whole, pandas skips it too
_SCHEMA = MEASUREMENTS.set(MEASUREMENTS.get_field_index("run"), pa.field("run", pa.string()))


def named_numbers(values: Mapping[Any, Any]) -> dict[str, float]:
    """Return each value as a float. It may be any library's number, or an array of one."""
    numbers = {}
    for name, value in values.items():
        array = None if value is None or isinstance(value, str | Mapping) else to_numpy(value)
        if array is None or array.size != 1 or array.dtype.kind not in "biuf":
            found = type(value).__name__ if array is None or array.size == 1 else f"{array.size:,} values"
            raise InputError(f"the measurement {name} must be one number, or a dict of numbers; got {found}.")
        numbers[str(name)] = float(array.item())
    return numbers


class MeasurementFiles:
    """One run's numbers, in a file for each step."""

    def __init__(self, log: Path, run: str) -> None:
        self._log, self._run = log, run
        self._prefix = hashlib.sha256(run.encode()).hexdigest()[:12]
        self._numbers: dict[int, dict[str, float]] = {}

    def add(self, step: int, numbers: dict[str, float]) -> None:
        """Write these numbers, with those that the step has already."""
        if not self._numbers:
            self._set_aside_from(step)
        self._numbers[step] = self._numbers.get(step, {}) | numbers
        keys = {"experiment": self._log.name, "run": self._run, "step": step}
        rows = [keys | {"name": name, "value": value} for name, value in self._numbers[step].items()]
        write_table(
            pa.Table.from_pylist(rows, _SCHEMA),
            self._log / MEASUREMENTS_FOLDER / f"{self._prefix}-{step:012}.parquet",
        )

    def _set_aside_from(self, step: int) -> None:
        """Move an earlier training's steps from this one on to a hidden folder, so that the two never mix."""
        folder = self._log / MEASUREMENTS_FOLDER
        later = [file for file in folder.glob(f"{self._prefix}-*.parquet") if int(file.stem[-12:]) >= step]
        aside = next(path for number in count(1) if not (path := folder / f".earlier-{number}").exists())
        for file in later:
            aside.mkdir(exist_ok=True)
            file.replace(aside / file.name)
