"""A user's table of features with a label column."""

from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from infocurve.data.dataset import Dataset, check_size
from infocurve.data.split import split
from infocurve.errors import InputError
from infocurve.logs.cells import warn_of_lookalikes
from infocurve.logs.columns import column_name
from infocurve.logs.text import read_text_table
from infocurve.storage.parquet import read_table

MAX_CATEGORIES = 1_000
_MISSING = ["na", "n/a", "nan", "null", "none", "?", "#n/a"]  # in a column of numbers


def table(
    files: list[Path], label: str, drop: list[str], categorical: list[str], missing: str, test_share: float
) -> Dataset:
    """Numbers are standardised by the training rows. `categorical` columns become one feature a value."""
    (path,) = files
    cells = _read_parquet(path) if path.suffix.lower() in {".parquet", ".pq"} else read_text_table(path)
    label, drop, categorical = column_name(label), [*map(column_name, drop)], [*map(column_name, categorical)]
    for name in [label, *drop, *categorical]:
        if name not in cells:
            raise InputError(f"{path} has no column {name!r} (found: {', '.join(cells.columns)}).")
    names, labels = _classes(cells[label], path)
    train, test = split(labels, test_share)

    features = [name for name in cells.columns if name not in [label, *drop]]
    if not features:
        raise InputError(f"{path} has no column left to learn from.")
    if "unnamed_1" in features:
        raise InputError(f"{path}'s first column has no name. If it is an index, set data.drop: [unnamed_1].")
    widths = [cells[name].nunique() if name in categorical else 1 for name in features]
    check_size(len(cells) * sum(widths), path)
    x = np.column_stack(
        [
            _one_hot(cells[name], path)
            if name in categorical
            else _standardised(cells[name], train, missing, path)
            for name in features
        ]
    )
    return Dataset(x[train], labels[train], x[test], labels[test], names)


def _read_parquet(path: Path) -> pd.DataFrame:
    cells: pd.DataFrame = read_table(path).to_pandas().reset_index(drop=True).rename(columns=column_name)
    if len(repeated := cells.columns[cells.columns.duplicated()]):
        raise InputError(f"{path} has more than one column named {repeated[0]!r}. Rename one of them.")
    return cells


def _classes(column: pd.Series, path: Path) -> tuple[NDArray, NDArray]:
    """The classes' names, and each row's class. `1` and `1.0` are one class."""
    numbers = pd.to_numeric(column, errors="coerce")
    # Beside numbers, NA is a gap. Beside names, it is one more.
    gaps = column.isna() | (_spelled_missing(column) & bool(numbers.notna().any()))
    if gaps.any():
        raise InputError(f"{path}: the label {column.name!r} is empty in {_first(gaps)}.")
    if not np.isfinite(numbers).all():
        names, labels = np.unique(column.to_numpy(str), return_inverse=True)
        warn_of_lookalikes(names.tolist(), str(path))
        return names, labels
    if (fractional := numbers % 1 != 0).any():
        raise InputError(
            f"{path}: the label {column.name!r} is {numbers[fractional].iloc[0]} in {_first(fractional)}."
            " Labels must be classes, not a regression target."
        )
    values, labels = np.unique(numbers.to_numpy(np.int64), return_inverse=True)
    return values.astype(str), labels


def _standardised(column: pd.Series, train: NDArray, missing: str, path: Path) -> NDArray[np.float32]:
    numbers = pd.to_numeric(column, errors="coerce").astype(float).where(column.notna())
    text = column.notna() & ~np.isfinite(numbers)
    if text.any() and (text := text & ~_spelled_missing(column)).any():
        raise InputError(
            f"{path}: column {column.name!r} holds {str(column[text].iloc[0])!r} in {_first(text)}."
            " Save numbers like 1234.5, with a decimal point and no grouping. A column that isn't numbers"
            " goes under data.categorical or data.drop."
        )
    if numbers.isna().any() and (missing == "refuse" or numbers.iloc[train].isna().all()):
        raise InputError(
            f"{path}: column {column.name!r} has {numbers.isna().sum()} missing cells, the first in"
            f" {_first(numbers.isna())}. Set data.missing: median to fill them, or list it under data.drop."
        )
    values = numbers.fillna(numbers.iloc[train].median()).to_numpy()
    # A constant column's deviation is rounding error, not zero.
    deviation = values[train].std() if np.ptp(values[train]) else 1
    return np.asarray((values - values[train].mean()) / deviation, dtype=np.float32)


def _spelled_missing(column: pd.Series) -> pd.Series:
    return column.astype(str).str.casefold().isin(_MISSING)


def _one_hot(column: pd.Series, path: Path) -> NDArray[np.float32]:
    """An empty cell is all zeros."""
    if (count := column.nunique()) > MAX_CATEGORIES:
        raise InputError(
            f"{path}: column {column.name!r} has {count:,} values; the limit is {MAX_CATEGORIES:,}."
        )
    return pd.get_dummies(column).to_numpy(np.float32)


def _first(flags: pd.Series) -> str:
    return f"data row {int(flags.to_numpy().argmax()) + 1}"
