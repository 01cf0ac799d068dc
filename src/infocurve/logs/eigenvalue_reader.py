"""Read an eigenvalue log that a user names: the tracker's or the pipeline's Parquet, or a CSV export."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from infocurve.errors import InputError
from infocurve.logs.text import read_text_table
from infocurve.storage.parquet import open_table
from infocurve.storage.schemas import EIGENVALUES

MOST_ROWS = 10_000_000
_REQUIRED = ("step", "rank", "value")
_DEFAULTS = {"noise": 0.0, "run": 0, "residual": np.nan, "submanifold_entropy": np.nan}
_IDENTITY = ["experiment", "noise", "run", "step", "rank"]


def read_eigenvalues(path: Path) -> pd.DataFrame:
    """The log in the columns of `EIGENVALUES`, in order. Only `step`, `rank` and `value` must be there."""
    log = kinds_apart(_read(path))
    if missing := [name for name in _REQUIRED if name not in log]:
        raise InputError(
            f"{path} has no column {missing[0]!r} (found: {', '.join(log.columns)}). Is it a tracker's log?"
        )
    if log.empty:
        raise InputError(f"{path} has no rows.")
    defaults: dict[str, Any] = {"experiment": path.stem, **_DEFAULTS}
    log = log.assign(**{name: value for name, value in defaults.items() if name not in log})
    log = pd.DataFrame({field.name: _typed(log[field.name], str(field.type), path) for field in EIGENVALUES})
    if len(repeated := log[log.duplicated(_IDENTITY)]):
        step, rank = repeated[["step", "rank"]].iloc[0]
        raise InputError(f"{path} has rank {rank} twice at step {step}. Tell its runs apart in a run column.")
    if (log.groupby(_IDENTITY[:-1], dropna=False)["rank"].min() != 1).any():
        raise InputError(f"{path} has a step whose ranks don't start at 1, the largest eigenvalue.")
    return log.sort_values(_IDENTITY, ignore_index=True)


def kinds_apart(log: pd.DataFrame) -> pd.DataFrame:
    """The workflow's runs under noise that is not symmetric count as experiments of their own."""
    if not {"experiment", "noise_kind"} <= set(log):
        return log
    kind = log["noise_kind"].fillna("symmetric")
    return log.assign(
        experiment=log["experiment"].where(kind == "symmetric", log["experiment"] + ", " + kind)
    )


def _read(path: Path) -> pd.DataFrame:
    if path.suffix.lower() in (".csv", ".tsv", ".txt"):
        return read_text_table(path)
    with open_table(path) as file:
        if file.metadata.num_rows > MOST_ROWS:
            raise InputError(f"{path} has over {MOST_ROWS:,} rows. Draw a part of it at a time.")
        return file.read().to_pandas()


def _typed(column: pd.Series, kind: str, path: Path) -> pd.Series:
    if kind != "double" and column.isna().any():
        raise InputError(f"{path} has an empty cell in {column.name}.")
    if kind == "string":
        return column.astype(str)
    try:
        numbers = column.astype(float)
    except (TypeError, ValueError) as error:
        raise InputError(f"{path} has a cell in {column.name} that is not a number ({error}).") from error
    if np.isinf(numbers).any():
        raise InputError(f"{path} has an infinite {column.name}.")
    if kind != "double" and ((numbers % 1 != 0) | (numbers.abs() > np.iinfo(kind).max)).any():
        raise InputError(f"{path} has a {column.name} that is not a whole number within {kind}.")
    return numbers.astype(np.dtype(kind))
