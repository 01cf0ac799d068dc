"""Where the two papers meet: the stopping rule's point in the information plane."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from infocurve.claims.choices import at_steps, first_at_floor
from infocurve.claims.results import ClassifierRuns, Results
from infocurve.claims.stopping import BEST, DIGITS, RULE
from infocurve.curvature.stopping import classification_floor
from infocurve.plane.coordinates import AXES
from infocurve.plane.fano import fano_bound


def with_plane(stopping: pd.DataFrame, results: Results) -> pd.DataFrame:
    """The figure's table: the study's rows, then the largest digits experiment's, which have a `series`."""
    whole = [runs for runs in results.classifiers(DIGITS) if not runs.setting["validation"]]
    size = max((runs.setting["train_size"] for runs in whole), default=0)
    parts = [
        rows.assign(noise=runs.noise, train_size=size)
        for runs in whole
        if runs.setting["train_size"] == size
        for rows in _path_and_stops(runs)
    ]
    if whole:
        error = np.linspace(0, 1, 201)
        bound = fano_bound(error, whole[0].classes)
        parts.append(pd.DataFrame({"series": "bound", "error": error, "h_pred_given_label": bound}))
    columns = stopping.columns.union(["series", *AXES], sort=False)
    return pd.concat([stopping, *parts], ignore_index=True).reindex(columns=columns)


def _path_and_stops(runs: ClassifierRuns) -> Iterator[pd.DataFrame]:
    yield runs.points.groupby("step")[AXES].mean().reset_index().assign(series="path")
    floor = float(classification_floor(runs.noise, runs.classes))
    stops = {
        RULE: first_at_floor(runs.curves("train_loss"), floor).fillna(runs.steps[-1]),
        BEST: runs.curves("error_clean").idxmin(axis=1),
    }
    for series, steps in stops.items():
        point = {column: at_steps(runs.curves(column), steps).mean() for column in AXES}
        yield pd.DataFrame([{"series": series, "step": steps.median(), **point}])
