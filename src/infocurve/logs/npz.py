"""Prediction logs saved by `numpy.savez`."""

import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from infocurve.errors import InputError
from infocurve.logs.arrays import labels_of, predictions_of
from infocurve.logs.columns import Columns
from infocurve.logs.counts import BATCH_ROWS
from infocurve.logs.text import column_name

MAX_BYTES = 2**33
# A binary classifier's single score means class 1 above its threshold.
THRESHOLDS = {"probabilities": 0.5, "logits": 0.0}


def npz_batches(path: Path, columns: Columns) -> Iterator[pa.RecordBatch]:
    roles, arrays = _load(path, columns)
    scores = arrays.pop("y_pred")
    arrays = {role: labels_of(values, f"{path}: {roles[role]}") for role, values in arrays.items()}
    labels = arrays["y_true"]
    moments = [(arrays, scores)]
    if "step" in arrays and scores.ndim > 1 and len(labels) != len(scores) == len(arrays["step"]):
        moments = [
            (arrays | {"step": step[None]}, then) for step, then in zip(arrays["step"], scores, strict=True)
        ]
    for others, values in moments:
        if (threshold := THRESHOLDS.get(column_name(roles["y_pred"]))) is not None:
            values = _two_columns_at_least(values, threshold)
        row = others | {"y_pred": predictions_of(values, labels, f"{path}: {roles['y_pred']}")}
        for role, column in row.items():
            if len(column) != len(labels) and (len(column) != 1 or role.startswith("y_")):
                raise InputError(
                    f"{path} has {len(labels)} labels, but {len(column)} values in {roles[role]}."
                )
        for start in range(0, len(labels), BATCH_ROWS):
            rows = slice(start, start + BATCH_ROWS)
            yield pa.record_batch({role: np.broadcast_to(row[role], labels.shape)[rows] for role in roles})


def _load(path: Path, columns: Columns) -> tuple[dict[str, str], dict[str, NDArray]]:
    try:
        with zipfile.ZipFile(path) as archive, np.load(path, allow_pickle=False) as file:
            roles = columns.find(file.files, stand_ins=list(THRESHOLDS))
            if sum(archive.getinfo(f"{name}.npy").file_size for name in roles.values()) > MAX_BYTES:
                raise InputError(f"{path} unpacks to over {MAX_BYTES >> 30} GiB. Save it as Parquet instead.")
            arrays = {role: file[name] for role, name in roles.items()}
    except InputError:
        raise
    except (OSError, KeyError, ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(
            f"{path} is not an NPZ file of numbers and strings ({error}). Save text with .astype(str)."
        ) from error
    if odd := [roles[role] for role, values in arrays.items() if values.dtype.kind not in "biufSU"]:
        raise InputError(f"{path} has neither numbers nor strings in {odd[0]}.")
    return roles, {role: v.astype(v.dtype.newbyteorder("="), copy=False) for role, v in arrays.items()}


def _two_columns_at_least(scores: NDArray, threshold: float) -> NDArray:
    if scores.shape[1:] not in ((), (1,)):
        return scores
    return np.column_stack([np.full(scores.size, threshold), scores.ravel()])
