"""Parquet files that carry their format version and provenance, and notice their own damage."""

import json
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from infocurve.atomic import atomic
from infocurve.errors import InputError

FORMAT_VERSION = 1
_KEY = b"infocurve"
_LIBRARIES = ("numpy", "scipy", "pandas", "pyarrow", "torch", "numba")


@contextmanager
def table_writer(
    path: str | Path,
    schema: pa.Schema,
    parameters: Mapping[str, Any] | None = None,
    device: str = "cpu",
    **encoding: Any,
) -> Iterator[pq.ParquetWriter]:
    """Write a table in pieces. The file appears when the block ends."""
    loaded = {name: str(sys.modules[name].__version__) for name in _LIBRARIES if name in sys.modules}
    provenance = {
        "format_version": FORMAT_VERSION,
        "parameters": parameters or {},
        "versions": {"infocurve": version("infocurve"), **loaded},
        "device": device,
    }
    schema = schema.with_metadata({_KEY: json.dumps(provenance, sort_keys=True)})
    with (
        atomic(path) as scratch,
        pq.ParquetWriter(scratch, schema, compression="zstd", write_page_checksum=True, **encoding) as writer,
    ):
        yield writer


def write_table(
    table: Any,
    path: str | Path,
    parameters: Mapping[str, Any] | None = None,
    device: str = "cpu",
    **encoding: Any,
) -> None:
    """Write an Arrow table, or a DataFrame without its index."""
    if not isinstance(table, pa.Table):
        table = pa.Table.from_pandas(table, preserve_index=False)
    with table_writer(path, table.schema, parameters, device, **encoding) as writer:
        writer.write_table(table)


@contextmanager
def open_table(path: str | Path) -> Iterator[pq.ParquetFile]:
    """Open a table for reading. Damage met anywhere inside the block is an error that names the file."""
    try:
        with pq.ParquetFile(path, page_checksum_verification=True) as file:
            stored = provenance_of(file).get("format_version", FORMAT_VERSION)
            if stored > FORMAT_VERSION:
                raise InputError(f"{path} is in format {stored}, which needs a newer infocurve.")
            yield file
    except FileNotFoundError as error:
        raise InputError(f"{path} does not exist.") from error
    except (OSError, pa.ArrowInvalid) as error:
        raise InputError(f"{path} is damaged or is not a Parquet file ({error}).") from error


def read_table(path: str | Path, columns: Sequence[str] | None = None) -> pa.Table:
    with open_table(path) as file:
        return file.read(columns, use_threads=False)


def provenance_of(file: pq.ParquetFile) -> dict[str, Any]:
    """Format version, parameters, library versions and device; empty for another program's file."""
    return dict(json.loads((file.schema_arrow.metadata or {}).get(_KEY, "{}")))
