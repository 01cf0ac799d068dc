"""A user's prediction log, checked and counted."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from tqdm import tqdm

from infocurve.errors import InputError
from infocurve.logs.classes import Classes
from infocurve.logs.columns import Columns
from infocurve.logs.counts import PAIRS, Table, Tally, count
from infocurve.logs.formats import Source, batches
from infocurve.logs.points import Points, Series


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
