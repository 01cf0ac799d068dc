"""A classifier's place in the information plane, from its table of counts."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from infocurve.plane.estimators import total_entropy
from infocurve.plane.fano import fano_bound

Coordinates = dict[str, NDArray[np.float64]]
# What is drawn: the last upwards, against either of the others.
AXES = ["h_pred", "error", "h_pred_given_label"]


def coordinates(counts: ArrayLike, estimator: str = "plugin") -> Coordinates:
    """The entropies, the error and the Fano gap Ψ(ε) − H(ŷ|y) of each table in `counts` (..., K, K).

    The plug-in estimator takes tables of probabilities too.

    >>> point = coordinates([[45, 5], [10, 40]])
    >>> point["h_pred"].round(4).item(), point["h_pred_given_label"].round(4).item(), point["error"].item()
    (0.6881, 0.4127, 0.15)
    """
    counts = np.asarray(counts, dtype=np.float64)
    classes = counts.shape[-1]
    cells = counts.reshape(*counts.shape[:-2], classes**2)
    wrong = ~np.eye(classes, dtype=bool).ravel()
    return _from_margins(cells, counts.sum(-1), counts.sum(-2), wrong, classes, estimator)


def sparse_coordinates(
    labels: NDArray, predictions: NDArray, counts: ArrayLike, classes: int, estimator: str = "plugin"
) -> Coordinates:
    """`coordinates` without the K × K array: `counts` (..., cells) fills the distinct cells listed."""
    counts = np.asarray(counts, dtype=np.float64)
    by_label, by_prediction = _margin(labels, counts), _margin(predictions, counts)
    return _from_margins(counts, by_label, by_prediction, labels != predictions, classes, estimator)


def small_sample_warning(examples: int, classes: int) -> str | None:
    """Why to distrust the entropies, unless there are ten examples for each cell of the table.

    At ten a cell, the plug-in estimator's bias, about K²/2N, is at most 0.05 nats.
    """
    if examples >= 10 * classes**2:
        return None
    return (
        f"{examples:,} examples are few for {classes:,} classes (aim for {10 * classes**2:,}): "
        "H(ŷ|y) comes out too low and the Fano gap too large. The grassberger estimator is the least biased."
    )


def _margin(members: NDArray, counts: NDArray) -> NDArray[np.float64]:
    order = np.argsort(members, kind="stable")
    members = members[order]
    starts = np.flatnonzero(np.concatenate([[True], members[1:] != members[:-1]]))
    return np.add.reduceat(counts.take(order, axis=-1), starts, axis=-1)


def _from_margins(
    cells: NDArray, by_label: NDArray, by_prediction: NDArray, wrong: NDArray, classes: int, estimator: str
) -> Coordinates:
    examples = cells.sum(-1)
    h_joint, h_label, h_pred = (
        total_entropy(counts, estimator) / examples for counts in (cells, by_label, by_prediction)
    )
    # Rounding, or a correction that overshoots, must not take an entropy below 0 or the error above 1.
    h_pred_given_label = np.maximum(h_joint - h_label, 0)
    h_label_given_pred = np.maximum(h_joint - h_pred, 0)
    h_pred = np.maximum(h_pred, 0)
    error = np.minimum(cells @ wrong / examples, 1)
    return {
        "h_pred": h_pred,
        "h_pred_given_label": h_pred_given_label,
        "h_label_given_pred": h_label_given_pred,
        "mutual_information": h_pred - h_pred_given_label,
        "error": error,
        "fano_gap": fano_bound(error, classes) - h_pred_given_label,
    }
