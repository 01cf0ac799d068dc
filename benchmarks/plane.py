"""Coordinates from a Parquet log of 20 million predictions, and from JSON Lines beside CSV."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import entropy
from sklearn import config_context
from sklearn.metrics import mutual_info_score

import infocurve
from benchmarks.harness import Case
from benchmarks.plane_logs import write_log

COMPARED = ["h_pred", "h_pred_given_label", "error"]
CLASSES = 10


@config_context(assume_finite=True, skip_parameter_validation=True)
def by_groups(path: Path) -> pd.DataFrame:
    """Through `mutual_info_score`, which is a quarter faster here than `confusion_matrix`."""
    points = []
    for _, rows in pd.read_parquet(path, use_threads=False).groupby(["run", "step"]):
        y_true, y_pred = rows["y_true"].to_numpy(), rows["y_pred"].to_numpy()
        h_pred = entropy(np.bincount(y_pred))
        points.append((h_pred, h_pred - mutual_info_score(y_true, y_pred), np.mean(y_true != y_pred)))
    return pd.DataFrame(points, columns=COMPARED)


def agree(ours: pd.DataFrame, peer: pd.DataFrame) -> None:
    np.testing.assert_allclose(ours[COMPARED], peer[COMPARED], atol=1e-9, rtol=0)


def cases() -> Iterator[Case]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "log.parquet"
        write_log(path, runs=40, steps=50, examples=10_000, classes=CLASSES)
        peers = {"pandas + scikit-learn": partial(by_groups, path)}
        yield Case("plane", partial(infocurve.trajectory, path, intervals=False), peers, agree)

        write_log(path, runs=4, steps=25, examples=10_000, classes=CLASSES)
        log, lines, csv = pd.read_parquet(path), path.with_suffix(".jsonl"), path.with_suffix(".csv")
        log.to_json(lines, orient="records", lines=True)
        log.to_csv(csv, index=False)
        read = partial(infocurve.trajectory, intervals=False)
        yield Case("json_lines", partial(read, lines), {"the same log as CSV": partial(read, csv)}, agree)
