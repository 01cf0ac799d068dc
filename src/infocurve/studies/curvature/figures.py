"""The second paper's figures."""

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from infocurve.curvature.jeffreys import gaussian_log_likelihood
from infocurve.data.validation import fitted_examples
from infocurve.studies.aggregates import Aggregates, median_curve
from infocurve.studies.curvature.entropy import in_band

_RANKS = [1, 3, 5]
_OFFSETS = (-50, 200)


def figure_1(aggregates: Aggregates) -> pd.DataFrame:
    """A row for each run. One that never crossed has no `distance`."""
    settings = aggregates.family("teacher_student")[0]
    runs = aggregates.of("runs", settings)
    return runs.assign(distance=runs["crossing_step"] - runs["test_min_step"], caveat=settings["caveat"])


def figure_2(aggregates: Aggregates) -> pd.DataFrame:
    """Medians over the runs that switched, by the steps since their switch."""
    series = []
    for settings in aggregates.family("injection"):
        runs = aggregates.of("runs", settings)
        rows = aggregates.of("eigenvalues", settings).merge(runs[["run", "switch_step"]].dropna(), on="run")
        rows = rows.assign(offset=rows["step"] - rows["switch_step"])
        rows = rows[rows["offset"].between(*_OFFSETS)]
        shared = {
            "targets": settings["switch_to"],
            "total": len(runs),
            "stability_limit": 2 / settings["rate"],
        }
        for rank in _RANKS:
            curve = median_curve(rows[rows["rank"] == rank], "offset")
            series.append(curve.assign(**shared, rank=rank, caveat=settings["caveat"]))
    return pd.concat(series, ignore_index=True)


def figure_3(aggregates: Aggregates) -> pd.DataFrame:
    return _along_training(aggregates, aggregates.family("teacher_student")[0])


def own_figure(aggregates: Aggregates) -> pd.DataFrame:
    return _along_training(aggregates, aggregates.first())


def eigenvalues(aggregates: Aggregates) -> pd.DataFrame:
    return aggregates.tables["eigenvalues"]


def _along_training(aggregates: Aggregates, settings: Mapping[str, Any]) -> pd.DataFrame:
    """A row for each `scope` (the first run, or all), `panel`, `series` and step."""
    runs, steps, entropies = (aggregates.of(table, settings) for table in ("runs", "steps", "entropies"))
    first, method = runs.iloc[0], runs["test_method"].iloc[0]
    examples = fitted_examples(settings["train_size"], settings["validation"])
    if settings["noise_low"] > 0:
        for who, column in {"student": "train_mse", "teacher": "teacher_mse"}.items():
            steps = steps.assign(**{who: gaussian_log_likelihood(steps[column], examples, steps["noise"])})
    entropies = entropies.assign(in_band=in_band(entropies, settings["loss_scale"]))
    one = pd.concat(
        _first_run(steps[steps["run"] == first["run"]], entropies[entropies["run"] == first["run"]], method)
    )
    every = pd.concat(_all_runs(steps[steps["test_method"] == method], entropies))
    crossed = runs["crossing_step"].dropna()
    scopes = [
        one.assign(
            scope=f"Run {first['run']}",
            crossing_step=first["crossing_step"],
            test_min_step=first["test_min_step"],
        ),
        every.assign(
            scope=f"Median of {len(runs)} runs, {len(crossed)} of which cross",
            crossing_step=runs["crossing_step"].fillna(float("inf")).median(),
            test_min_step=runs["test_min_step"].median(),
        ),
    ]
    return pd.concat(scopes, ignore_index=True).assign(caveat=settings["caveat"])


def _first_run(steps: pd.DataFrame, entropies: pd.DataFrame, method: str) -> Iterator[pd.DataFrame]:
    curve = steps[steps["test_method"] == method]
    series = [
        *(("likelihood", who, curve, who) for who in ("student", "teacher") if who in steps),
        ("error", "constant predictor", curve, "constant_mse"),
        *(("error", f"student ({name})", rows, "test_mse") for name, rows in steps.groupby("test_method")),
        ("volume", "student", entropies, "submanifold_volume"),
        ("volume", "near its maximum", entropies[entropies["in_band"]], "submanifold_volume"),
    ]
    for panel, name, rows, column in series:
        yield pd.DataFrame({"panel": panel, "series": name, "step": rows["step"], "value": rows[column]})


def _all_runs(steps: pd.DataFrame, entropies: pd.DataFrame) -> Iterator[pd.DataFrame]:
    """Each run is measured against itself first: teachers differ far more than steps do."""
    least = steps.groupby("run")["test_mse"].transform("min")
    top = entropies.groupby("run")["submanifold_volume"].transform("max")
    series = [
        ("relative error", f"student ({steps['test_method'].iloc[0]})", steps, steps["test_mse"] / least),
        ("relative error", "constant predictor", steps, steps["constant_mse"] / least),
        ("relative volume", "student", entropies, entropies["submanifold_volume"] / top),
    ]
    if "student" in steps:
        series.insert(0, ("likelihood ratio", "student", steps, steps["student"] - steps["teacher"]))
    for panel, name, rows, values in series:
        yield median_curve(rows.assign(value=values), "step").assign(panel=panel, series=name)
