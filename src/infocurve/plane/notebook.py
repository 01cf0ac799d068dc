"""What `infocurve plane` does, as functions.

`logs` is a DataFrame or a path, a list of them, or a dictionary of them by name. `columns` gives other
names for columns, as in `{"y_true": "label"}`. Rows whose label is in `ignore` are padding, and
`pred_offset` is added to each prediction.
"""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import pandas as pd

from infocurve.logs.columns import Conventions
from infocurve.plane.coordinates import Estimator
from infocurve.plane.reading import reading
from infocurve.plane.trace import Logs, trace, trajectory_table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from infocurve.plane.overlay import Noise


def trajectory(
    logs: Logs,
    *,
    columns: Mapping[str, str] | None = None,
    ignore: Sequence[int | str] = (),
    pred_offset: int = 0,
    estimator: Estimator = "plugin",
    intervals: bool = True,
) -> pd.DataFrame:
    """The coordinates at each run, split and step of the logs, with 95% bootstrap intervals.

    >>> log = pd.DataFrame({"y_true": ["cat", "dog"] * 20, "y_pred": ["cat", "dog", "dog", "dog"] * 10})
    >>> trajectory(log)[["error", "h_pred", "h_pred_given_label"]].round(3)
       error  h_pred  h_pred_given_label
    0   0.25   0.562               0.347
    """
    return trajectory_table(
        trace(logs, Conventions(columns or {}, ignore, pred_offset), estimator, intervals)
    )


def plot_plane(
    logs: Logs,
    *,
    columns: Mapping[str, str] | None = None,
    ignore: Sequence[int | str] = (),
    pred_offset: int = 0,
    estimator: Estimator = "plugin",
    noise: "Noise | None" = None,
) -> "Figure":
    """Both panels of the plane. `noise`, a rate or a matrix of P(y | ỹ), shapes the reference chain."""
    from infocurve.plane.overlay import overlay

    return overlay(trace(logs, Conventions(columns or {}, ignore, pred_offset), estimator), noise)


def describe(
    logs: Logs,
    *,
    columns: Mapping[str, str] | None = None,
    ignore: Sequence[int | str] = (),
    pred_offset: int = 0,
    estimator: Estimator = "plugin",
) -> str:
    """A short reading of each run: its peak, its final error, its Fano gap and any overfitting."""
    return reading(trace(logs, Conventions(columns or {}, ignore, pred_offset), estimator))
