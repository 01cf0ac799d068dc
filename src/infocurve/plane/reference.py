"""The α-chain for one run: with its class balance, its label noise, and the class that it starts on."""

from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from infocurve.errors import InputError
from infocurve.logs.cells import as_number
from infocurve.logs.counts import Table
from infocurve.logs.text import column_name, read_text_table
from infocurve.plane.chain import noise_matrix, sparse_chain_coordinates
from infocurve.plane.trace import Trace

Noise = float | str | Path | pd.DataFrame
MAX_DENSE_CLASSES = 2_000
# Denser at the ends, where the entropies are steep.
TIMES = (1 - np.cos(np.linspace(0, np.pi, 41))) / 2


def reference_chain(trace: Trace, noise: Noise | None = None) -> pd.DataFrame:
    """The chain's path. Unless `noise` is given, it is measured from `y_clean`, or taken to be absent."""
    log, points = trace.log, trace.series.points
    start, end = log.table(points[0]), log.table(points[-1])
    labels = np.bincount(end.rows, end.counts, minlength=len(log.classes))
    if noise is not None:
        ideal = _ideal_table(labels, _matrix(noise, log.classes))
    elif log.has_clean_labels:
        ideal = log.table(points[-1], columns="y_clean")
    else:
        present = np.flatnonzero(labels)
        ideal = Table(present, present, labels[present])
    first = int(np.bincount(start.columns, start.counts).argmax())
    return pd.DataFrame(sparse_chain_coordinates(TIMES, *ideal, len(log.classes), first))


def _ideal_table(labels: NDArray, matrix: NDArray) -> Table:
    """y against ỹ, for the clean balance that this noise turns into the labels' balance."""
    clean = np.linalg.lstsq(matrix.T, labels)[0].clip(0)
    if not clean.any():
        raise InputError("the noise matrix never gives any of the log's labels.")
    joint = matrix.T * clean
    rows, columns = joint.nonzero()
    return Table(rows, columns, joint[rows, columns])


def _matrix(noise: Noise, classes: list[str]) -> NDArray[np.float64]:
    if len(classes) > MAX_DENSE_CLASSES:
        raise InputError(f"noise can be given for up to {MAX_DENSE_CLASSES:,} classes. Log y_clean instead.")
    if isinstance(noise, pd.DataFrame):
        return _aligned(noise, classes, "the noise matrix")
    if isinstance(noise, str | Path):
        table = read_text_table(noise)
        return _aligned(table.set_index(table.columns[0]), classes, str(noise))
    if not 0 <= noise < 1:
        raise InputError(f"the noise is {noise}, but a share of wrong labels is at least 0 and below 1.")
    return noise_matrix(len(classes), noise)


def _aligned(table: pd.DataFrame, classes: list[str], where: str) -> NDArray[np.float64]:
    def comparable(name: object) -> str:
        number = as_number(str(name).strip())
        return column_name(name if number is None else number)

    table = table.rename(index=comparable, columns=comparable)
    names = list(map(comparable, classes))
    for side, headings in (("row", table.index), ("column", table.columns)):
        if odd := sorted(set(names) ^ set(headings)) or list(headings[headings.duplicated()]):
            raise InputError(
                f"{where} needs one {side} for each of the log's classes, and no other: see {odd[0]!r}."
            )
    matrix = table.loc[names, names].apply(pd.to_numeric, errors="coerce").to_numpy(float)
    if len(wrong := np.flatnonzero(~((matrix >= 0).all(1) & np.isclose(matrix.sum(1), 1, atol=0.02)))):
        raise InputError(
            f"{where}: the row for {classes[wrong[0]]!r} must hold probabilities that add up to 1."
        )
    return matrix / matrix.sum(1, keepdims=True)
