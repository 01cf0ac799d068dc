"""The schema of eigenvalue logs: the pipeline's, and the tracker's in a user's loop."""

import pyarrow as pa

from infocurve.logs.raw import KEYS

EIGENVALUES = pa.schema(
    [
        *KEYS,
        ("rank", pa.int32()),  # 1 is the largest
        ("value", pa.float64()),
        ("residual", pa.float64()),
        ("submanifold_entropy", pa.float64()),  # the step's, repeated on each of its rows
    ]
)
