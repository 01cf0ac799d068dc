"""Coordinates from a Parquet log of 20 million predictions."""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import entropy
from sklearn import config_context
from sklearn.metrics import confusion_matrix, mutual_info_score

import infocurve
from benchmarks.harness import Case
from benchmarks.plane_logs import write_log
from infocurve.logs.counts import confusions
from infocurve.plane.coordinates import coordinates

COMPARED = ["h_pred", "h_pred_given_label", "error"]
CLASSES = 10


def pipeline(path: Path) -> pd.DataFrame:
    _, counts = confusions(path, CLASSES)
    return pd.DataFrame(coordinates(counts))


@config_context(assume_finite=True, skip_parameter_validation=True)
def by_groups(path: Path, measure: Callable[[np.ndarray, np.ndarray], tuple]) -> pd.DataFrame:
    groups = pd.read_parquet(path, use_threads=False).groupby(["run", "step"])
    return pd.DataFrame(
        [measure(g.y_true.to_numpy(), g.y_pred.to_numpy()) for _, g in groups], columns=COMPARED
    )


def with_confusion_matrix(y_true: np.ndarray, y_pred: np.ndarray) -> tuple:
    table = confusion_matrix(y_true, y_pred, labels=np.arange(CLASSES))
    h_pred_given_label = entropy(table.ravel()) - entropy(table.sum(1))
    return entropy(table.sum(0)), h_pred_given_label, 1 - table.trace() / table.sum()


def with_mutual_info_score(y_true: np.ndarray, y_pred: np.ndarray) -> tuple:
    h_pred = entropy(np.bincount(y_pred))
    return h_pred, h_pred - mutual_info_score(y_true, y_pred), np.mean(y_true != y_pred)


def agree(ours: pd.DataFrame, peer: pd.DataFrame) -> None:
    np.testing.assert_allclose(ours[COMPARED], peer[COMPARED], atol=1e-9, rtol=0)


def cases() -> Iterator[Case]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "log.parquet"
        write_log(path, runs=40, steps=50, examples=10_000, classes=CLASSES)
        peers = {
            "pandas + confusion_matrix": partial(by_groups, path, with_confusion_matrix),
            "pandas + mutual_info_score": partial(by_groups, path, with_mutual_info_score),
        }
        yield Case("plane", partial(pipeline, path), peers, agree)
        yield Case("plane_any_log", partial(infocurve.trajectory, path, intervals=False), peers, agree)
