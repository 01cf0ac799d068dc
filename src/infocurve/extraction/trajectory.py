"""A block's predictions as points in the information plane."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from infocurve.logs.counts import PAIRS, count, parquet_batches
from infocurve.logs.derived import CONFUSIONS, TRAJECTORY
from infocurve.logs.parquet import open_table, read_table, write_table
from infocurve.logs.tidy import tidy
from infocurve.plane.coordinates import sparse_coordinates

_AGAINST_CLEAN = {
    "h_pred_given_clean": "h_pred_given_label",
    "h_clean_given_pred": "h_label_given_pred",
    "error_clean": "error",
    "fano_gap_clean": "fano_gap",
}


def extract_trajectory(
    spec: Mapping[str, Any], inputs: Mapping[str, str], outputs: Mapping[str, str]
) -> None:
    losses = read_table(inputs["losses"])
    logged = {name: losses[name].to_numpy() for name in losses.column_names if name != "experiment"}
    point_of = {key: point for point, key in enumerate(zip(logged["run"], logged["step"], strict=True))}
    with np.load(inputs["data"]) as dataset:
        classes = len(dataset["class_names"])
    with open_table(inputs["predictions"]) as file:
        batches = parquet_batches(file, ["run", "step", "y_true", "y_clean", "y_pred"])
        tallies = count(batches, ["run", "step"], PAIRS, lambda key: point_of[key], lambda _, label: label)

    points, cells = [], []
    for number in point_of.values():
        noisy, clean, noise = (tally[number] for tally in tallies)
        point, against_clean = (
            sparse_coordinates(*table, classes, spec["estimator"]) for table in (noisy, clean)
        )
        point |= {name: against_clean[coordinate] for name, coordinate in _AGAINST_CLEAN.items()}
        points.append(point | {"noise_rate": np.average(noise.rows != noise.columns, weights=noise.counts)})
        either, cell = np.unique(
            np.concatenate([table.rows * classes + table.columns for table in (noisy, clean)]),
            return_inverse=True,
        )
        counts = np.zeros((2, len(either)), np.int64)
        counts[0, cell[: len(noisy.counts)]], counts[1, cell[len(noisy.counts) :]] = (
            noisy.counts,
            clean.counts,
        )
        cells.append(np.stack([*np.divmod(either, classes), *counts]))

    measured = {name: [point[name] for point in points] for name in points[0]}
    trajectory = tidy(TRAJECTORY, experiment=spec["experiment"], **logged, **measured)
    write_table(trajectory, outputs["trajectory"], spec)
    keys = {name: logged[name].repeat([each.shape[1] for each in cells]) for name in ("noise", "run", "step")}
    columns = dict(
        zip(["label", "y_pred", "count", "count_clean"], np.concatenate(cells, axis=1), strict=True)
    )
    write_table(
        tidy(CONFUSIONS, experiment=spec["experiment"], **keys, **columns), outputs["confusions"], spec
    )
