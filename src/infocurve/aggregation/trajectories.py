"""Every run's trajectory, flagged by how the run ended. No run is dropped here."""

import logging
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from infocurve.aggregation.blocks import concatenate, gather
from infocurve.logs.derived import CONFUSIONS, TRAJECTORY
from infocurve.logs.parquet import write_table

log = logging.getLogger(__name__)
COLLAPSED_BELOW = 0.05  # nats of H(ŷ): about 99% of the predictions are one class


def flag_endings(trajectories: pd.DataFrame, converged_below: Mapping[str, float | None]) -> pd.DataFrame:
    """Add `converged` (a finite loss, and ε̃ within the experiment's threshold if any) and `collapsed`."""
    runs = trajectories.groupby(["experiment", "noise", "run"])
    final = runs[["error_clean", "h_pred", "train_loss"]].transform("last", skipna=False)
    threshold = trajectories["experiment"].map(converged_below).astype(float).fillna(np.inf)
    finite = np.isfinite(final["train_loss"])
    for experiment in trajectories.loc[~finite, "experiment"].unique():
        log.warning(
            "%s has runs whose loss ended as NaN or infinite. A lower training.rate may help.", experiment
        )
    return trajectories.assign(
        converged=finite & (final["error_clean"] <= threshold), collapsed=final["h_pred"] < COLLAPSED_BELOW
    )


def aggregate_plane(spec: Mapping[str, Any], inputs: Mapping[str, Any], outputs: Mapping[str, str]) -> None:
    trajectories = gather(inputs["trajectories"], TRAJECTORY).to_pandas()
    write_table(flag_endings(trajectories, spec["converged_below"]), outputs["trajectories"], spec)
    concatenate(inputs["confusions"], outputs["confusions"], CONFUSIONS, spec)
