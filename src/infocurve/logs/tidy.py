"""Tidy tables from arrays that broadcast against each other."""

import math
from typing import Any

import numpy as np
import pyarrow as pa


def tidy(schema: pa.Schema, **columns: Any) -> pa.Table:
    """One row for each element of the broadcast columns, in C order. Text is the same in every row.

    >>> schema = pa.schema([("run", pa.int32()), ("step", pa.int64())])
    >>> tidy(schema, run=[[0], [1]], step=[0, 5]).to_pydict()
    {'run': [0, 0, 1, 1], 'step': [0, 5, 0, 5]}
    """
    shape = np.broadcast_shapes(*(np.shape(column) for column in columns.values()))
    arrays = []
    for field in schema:
        column = columns[field.name]
        if isinstance(column, str):
            arrays.append(pa.repeat(column, math.prod(shape)))
        else:
            arrays.append(pa.array(np.broadcast_to(column, shape).ravel(), field.type))
    return pa.table(arrays, schema=schema)
