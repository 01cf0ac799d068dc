"""A user's prediction log, checked and counted at each of its points: a run, a split and a step."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from tqdm import tqdm

from infocurve.errors import InputError
from infocurve.logs.cells import Classes, as_number, as_text, natural_order, warn_of_lookalikes
from infocurve.logs.columns import Columns
from infocurve.logs.counts import PAIRS, Table, Tally, count
from infocurve.logs.formats import Source, batches

MAX_POINTS = 250_000
SERIES_KEYS = ("experiment", "noise", "run", "split")
_THOUSANDS = re.compile(r"[1-9]\d{0,2}\.\d\d0")


@dataclass(frozen=True)
class Series:
    """One run on one split."""

    keys: dict[str, Any]
    steps: list[int | float]  # increasing
    points: list[int]  # each step's number in the log


class Points:
    """Numbers one log's points as they appear."""

    def __init__(self, log: str, roles: list[str]) -> None:
        self.keys = [key for key in (*SERIES_KEYS, "step") if key in roles]
        self._log = log
        self._numbers: dict[tuple[Any, ...], int] = {}
        self._seen: dict[tuple[Any, ...], int] = {}

    def number(self, written: tuple[Any, ...]) -> int:
        if written not in self._seen:
            point = tuple(map(self._parse, self.keys, written))
            self._seen[written] = self._numbers.setdefault(point, len(self._numbers))
            if len(self._numbers) > MAX_POINTS:
                raise InputError(
                    f"{self._log} has more than {MAX_POINTS:,} combinations of {', '.join(self.keys)}, the "
                    "limit. All the examples of one evaluation must share their step."
                )
        return self._seen[written]

    def series(self) -> list[Series]:
        """The points by run and split, sorted, once the whole log has been read."""
        self._check()
        keys = [key for key in self.keys if key != "step"]
        steps: dict[tuple[Any, ...], dict[Any, int]] = {}
        for point, number in self._numbers.items():
            steps.setdefault(point[: len(keys)], {})[point[-1] if "step" in self.keys else 0] = number
        series = []
        for values in sorted(
            steps, key=lambda row: [natural_order(v) if isinstance(v, str) else v for v in row]
        ):
            ordered = dict(sorted(steps[values].items()))
            series.append(Series(dict(zip(keys, values, strict=True)), list(ordered), list(ordered.values())))
        return series

    def _check(self) -> None:
        for key, column in zip(self.keys, zip(*self._seen, strict=True), strict=True):
            texts = set(map(as_text, column))
            warn_of_lookalikes(texts, self._log)
            # No program writes both 50 and 1.200 for fractions; a German spreadsheet does for thousands.
            if (
                key == "step"
                and any(map(str.isdigit, texts))
                and (odd := set(filter(_THOUSANDS.fullmatch, texts)))
            ):
                raise InputError(
                    f"{self._log} has {min(odd)} as a step. Leave out the separator of thousands."
                )

    def _parse(self, key: str, value: Any) -> Any:
        text = as_text(value)
        if not text:
            raise InputError(f"{self._log} has an empty cell in {key}. Fill it in or remove its row.")
        if key not in ("step", "noise"):
            return text
        number = as_number(text)
        if number is None or abs(number) >= 2**63:
            raise InputError(
                f"{self._log} has {text[:40]!r} as a {key}. Write a plain number, like 1200 or 0.5."
            )
        return float(number) if key == "noise" else number


@dataclass(frozen=True)
class Log:
    classes: list[str]
    series: list[Series]
    unused_columns: list[str]
    tallies: dict[tuple[str, str], Tally]
    places: NDArray[np.int64]  # from the tallies' numbers of classes to places in `classes`

    @property
    def has_clean_labels(self) -> bool:
        return PAIRS[1] in self.tallies

    def table(self, point: int, rows: str = "y_true", columns: str = "y_pred") -> Table:
        """The same table whatever the order of the log's rows."""
        table = self.tallies[rows, columns][point]
        down, across = self.places[table.rows], self.places[table.columns]
        order = np.argsort(down * len(self.classes) + across)
        return Table(down[order], across[order], table.counts[order])


def read_log(source: Source, name: str, chosen_columns: Mapping[str, str]) -> Log:
    columns, classes = Columns(name, chosen_columns), Classes(name)
    rows = _checked(batches(source, columns), name)
    if (first := next(rows, None)) is None:
        raise InputError(f"{name} has no rows.")
    points = Points(name, first.schema.names)
    pairs = PAIRS if "y_clean" in first.schema.names else PAIRS[:1]
    tallies = count(chain([first], rows), points.keys, pairs, points.number, classes.number)
    names, places = classes.in_order()
    return Log(names, points.series(), columns.unused, dict(zip(pairs, tallies, strict=True)), places)


def _checked(rows: Iterator[pa.RecordBatch], name: str) -> Iterator[pa.RecordBatch]:
    done, roles = 0, None
    with tqdm(desc="reading", unit=" rows", unit_scale=True, delay=1, leave=False, disable=None) as progress:
        for batch in filter(len, rows):
            roles = roles or set(batch.schema.names)
            if changed := roles ^ set(batch.schema.names):
                raise InputError(f"{name} has {min(changed)} for some rows only.")
            for role, column in zip(batch.schema.names, batch.columns, strict=True):
                _check_cells(column, role, name, done)
            yield batch
            done += len(batch)
            progress.update(len(batch))


def _check_cells(column: pa.Array, role: str, name: str, rows_before: int) -> None:
    if pa.types.is_nested(column.type) or isinstance(column.type, pa.BaseExtensionType):
        raise InputError(f"{name} holds lists or objects in {role}. Give each example its own row.")
    if column.null_count or pa.types.is_floating(column.type):
        empty = pc.index(column.is_null(nan_is_null=True), True).as_py()
        if empty >= 0:
            row = rows_before + empty + 1
            raise InputError(
                f"{name} has an empty cell in {role}, in data row {row:,}. Fill it in or remove it."
            )
