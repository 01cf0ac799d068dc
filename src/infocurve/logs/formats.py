"""A prediction log in any format, as batches whose columns are named by their roles."""

import json
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from infocurve.errors import InputError
from infocurve.logs.arrays import npz_batches
from infocurve.logs.columns import Columns
from infocurve.logs.counts import BATCH_ROWS, parquet_batches
from infocurve.logs.text import find_header, text_batches, text_lines
from infocurve.storage.parquet import open_table

Source = str | Path | pd.DataFrame
JSON_ROWS = 2**14


def batches(source: Source, columns: Columns) -> Iterator[pa.RecordBatch]:
    if isinstance(source, pd.DataFrame):
        return _frame(source, columns)
    if not isinstance(source, str | PathLike):
        raise InputError(f"a log is a DataFrame or a path, but this is of type {type(source).__name__}.")
    path = Path(source)
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    if path.is_dir():
        return _folder(path, columns)
    if not path.stat().st_size:
        raise InputError(f"{path} is empty.")
    suffix = Path(path.name.removesuffix(".gz")).suffix.lower()
    if suffix not in _READERS:
        raise InputError(f"{path} is in no known format. A log's name ends in {', '.join(_READERS)}.")
    return _READERS[suffix](path, columns)


def _text(path: Path, columns: Columns) -> Iterator[pa.RecordBatch]:
    header = find_header(path, columns.required)
    roles = columns.find(header.names)
    return (_by_role(batch, roles) for batch in text_batches(path, header))


def _parquet(path: Path, columns: Columns) -> Iterator[pa.RecordBatch]:
    with open_table(path) as file:
        roles = columns.find(file.schema_arrow.names)
        for batch in parquet_batches(file, roles.values()):
            yield _by_role(batch, roles)


def _folder(path: Path, columns: Columns) -> Iterator[pa.RecordBatch]:
    parts = sorted(part for part in path.glob("*.parquet") if not part.name.startswith("."))
    if not parts:
        raise InputError(f"{path} is a folder with no Parquet files in it.")
    return chain.from_iterable(_parquet(part, columns) for part in parts)


def _json_lines(path: Path, columns: Columns) -> Iterator[pa.RecordBatch]:
    lines = enumerate(text_lines(path), 1)
    objects = (_json_object(line, path, number) for number, line in lines if line.strip())
    while rows := list(islice(objects, JSON_ROWS)):
        roles = columns.find(list(dict.fromkeys(chain.from_iterable(rows))))
        yield pa.record_batch(
            {role: _as_text((row.get(key) for row in rows), f"{path}: {key}") for role, key in roles.items()}
        )


def _frame(frame: pd.DataFrame, columns: Columns) -> Iterator[pa.RecordBatch]:
    levels = [level for level in frame.index.names if level is not None and level not in frame]
    frame = (frame.reset_index(levels) if levels else frame).rename(columns=str)
    arrays = {}
    for role, name in columns.find(list(frame.columns)).items():
        cells = frame[name]
        if cells.dtype == object:
            arrays[role] = _as_text(cells.where(cells.notna(), None), f"{columns.log}: {name}")
        else:
            arrays[role] = pa.array(cells if cells.dtype.kind in "biuf" else cells.astype("string"))
    return iter(pa.table(arrays).to_batches(BATCH_ROWS))


def _by_role(batch: pa.RecordBatch, roles: dict[str, str]) -> pa.RecordBatch:
    return pa.record_batch({role: batch[name] for role, name in roles.items()})


def _json_object(line: str, path: Path, number: int) -> dict[str, Any]:
    try:
        row = json.loads(line)
    except (ValueError, RecursionError):
        row = None
    if not isinstance(row, dict):
        raise InputError(f"{path}, line {number}, is not one JSON object: {line.strip()[:60]!r}.")
    return row


def _as_text(cells: Iterable[Any], where: str) -> pa.Array:
    """Python's values as text, since one column may mix numbers and strings."""
    cells = list(cells)
    if any(hasattr(kind, "__len__") and not issubclass(kind, str) for kind in set(map(type, cells))):
        raise InputError(f"{where} holds lists or objects. Give each example a row of single values.")
    return pa.array(
        [None if cell is None else str(cell).encode(errors="replace") for cell in cells], pa.string()
    )


_READERS = {
    **dict.fromkeys((".csv", ".tsv", ".txt"), _text),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), _json_lines),
    **dict.fromkeys((".parquet", ".pq"), _parquet),
    ".npz": npz_batches,
}
