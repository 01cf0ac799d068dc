"""Labels and predictions from the arrays and tensors of training code, and from NPZ files."""

import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from infocurve.errors import InputError
from infocurve.logs.columns import Columns, column_name
from infocurve.logs.counts import BATCH_ROWS


def to_numpy(values: Any) -> NDArray:
    """A copy of a list, an array or a tensor, from any device and outside any gradient."""
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        # NumPy has no bfloat16.
        values = values.double() if values.is_floating_point() else values
    return np.asarray(values).copy()


def labels_of(values: NDArray, where: str) -> NDArray:
    """One label for each example, from labels or from one-hot rows."""
    if values.ndim == 2 and values.shape[1] > 1 and _is_one_hot(values):
        return values.argmax(1)
    if values.shape[1:] not in ((), (1,)):
        raise InputError(f"{where} has shape {values.shape}. Give one label for each example.")
    return values.reshape(-1)


def predictions_of(values: NDArray, labels: NDArray, where: str) -> NDArray:
    """One prediction for each example, from predictions or from a row of scores for classes 0, 1, …"""
    if values.ndim != 2 or values.shape[1] == 1:
        return labels_of(values, where)
    if values.dtype.kind not in "fiub" or not values.shape[1]:
        raise InputError(f"{where} has shape {values.shape}, but holds no scores.")
    # A masked class may score −∞, but the best one may not.
    if len(broken := np.flatnonzero(~np.isfinite(values.max(1)))):
        raise InputError(f"{where} has NaN or infinite scores in row {broken[0] + 1}. Did training diverge?")
    if len(stray := labels[~np.isin(labels, np.arange(values.shape[1]))]):
        raise InputError(
            f"{where} scores classes 0 to {values.shape[1] - 1}, but one label is {stray.tolist()[0]!r}. "
            "Number the labels as the scores' columns, or give the predicted classes."
        )
    return values.argmax(1)


def _is_one_hot(values: NDArray) -> bool:
    return bool(np.isin(values, (0, 1)).all() and (values.sum(1) == 1).all())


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
