"""The blocks' tables, joined into one."""

from collections.abc import Iterable, Mapping
from typing import Any

import pyarrow as pa

from infocurve.logs.parquet import read_table, table_writer


def concatenate(paths: Iterable[str], output: str, schema: pa.Schema, spec: Mapping[str, Any]) -> None:
    """File to file, a block at a time."""
    with table_writer(output, schema, spec) as writer:
        for path in paths:
            writer.write_table(read_table(path, schema.names))


def gather(paths: Iterable[str], schema: pa.Schema) -> pa.Table:
    return pa.concat_tables([schema.empty_table(), *(read_table(path, schema.names) for path in paths)])
