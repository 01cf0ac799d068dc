"""For each teacher–student run: where it crossed, and where its test error was least."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from infocurve.curvature.jeffreys import crossing_step
from infocurve.storage.schemas import RUNS, STUDENT_LOSSES

SWITCHES = pa.schema(map(STUDENT_LOSSES.field, ["experiment", "run", "step", "switched"]))


def summarise_runs(steps: pd.DataFrame, losses: pd.DataFrame) -> pa.Table:
    """An experiment is judged by exact errors only if it has them wherever it has the array's."""
    switches = losses[losses["switched"]].groupby(["experiment", "run"])["step"].min()
    rows = []
    for experiment, own in steps.groupby("experiment", sort=False):
        method = "exact" if 2 * (own["test_method"] == "exact").sum() == len(own) else "array"
        for (noise, run), curve in own[own["test_method"] == method].groupby(["noise", "run"], sort=False):
            keys = {"experiment": experiment, "noise": noise, "run": run, "test_method": method}
            rows.append(keys | _summarise(curve) | {"switch_step": switches.get((experiment, run))})
    return pa.Table.from_pylist(rows, schema=RUNS)


def _summarise(curve: pd.DataFrame) -> dict[str, Any]:
    # A run that has diverged is infinitely wrong from there on.
    error = curve.set_index("step")["test_mse_clean"].fillna(np.inf)
    crossing = crossing_step(curve["step"], curve["train_mse"], curve["teacher_mse"])
    best, last = int(error.index[int(error.argmin())]), int(error.index[-1])
    return {
        "crossing_step": crossing,
        "test_min_step": best,
        "last_step": last,
        "censored": bool(crossing is None or best == last),
        "excess_error": error[last if crossing is None else crossing] / error[best] - 1,
    }
