"""Tables known by the stems of their files."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import pandas as pd
import pyarrow as pa

from infocurve.logs.parquet import read_table


def read_by_name(paths: Iterable[str | Path]) -> dict[str, pd.DataFrame]:
    """Files of one name, such as the figures' and the controls', become one table."""
    parts = defaultdict(list)
    for path in map(Path, paths):
        parts[path.stem].append(read_table(path))
    return {name: pa.concat_tables(tables).to_pandas() for name, tables in parts.items()}
