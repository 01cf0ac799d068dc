"""The first paper's three tables with our numbers beside its own, and P11, which compares them."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from infocurve.storage.atomic import atomic
from infocurve.storage.parquet import write_table
from infocurve.studies.aggregates import Aggregates
from infocurve.studies.bootstrap import means
from infocurve.studies.plane.shape import DENSENETS, TABLE_1
from infocurve.studies.results import ClassifierRuns, Results
from infocurve.studies.verdicts import Finding, above, against, claim

_TABLE_2 = ["cifar10_densenet", "cifar100_densenet"]
_TABLE_3 = [200, 400, 1000]


def write_tables(aggregates: Aggregates, folder: Path) -> None:
    tables = [
        [_accuracy(aggregates, aggregates.family(name)[0]) for name in TABLE_1],
        [_accuracy(aggregates, aggregates.family(name)[0]) for name in _TABLE_2],
        [_overfit(aggregates, aggregates.family(f"spirals_wide_{size}")[0], size) for size in _TABLE_3],
    ]
    for number, rows in enumerate(tables, 1):
        table, stem = pd.DataFrame(rows), folder / f"plane_table{number}"
        write_table(table, stem.with_suffix(".parquet"))
        with atomic(stem.with_suffix(".csv")) as scratch:
            table.to_csv(scratch, index=False)
        with atomic(stem.with_suffix(".tex")) as scratch:
            table.to_latex(scratch, index=False, escape=True, float_format="{:g}".format, na_rep="--")


def _final(aggregates: Aggregates, settings: Mapping[str, Any]) -> pd.DataFrame:
    """Each run's last point, at the experiment's lowest noise level."""
    rows = aggregates.of("trajectories", settings)
    return rows[(rows["noise"] == settings["noise_low"]) & (rows["step"] == rows["step"].max())]


def _percent(share: float) -> float:
    return round(100 * share, 2)


def _accuracy(aggregates: Aggregates, settings: Mapping[str, Any]) -> dict[str, Any]:
    final, training = _final(aggregates, settings), json.loads(settings["settings"])["training"]
    return {
        "experiment": settings["experiment"],
        "batch_size": training["batch_size"],
        "max_rate": training["rate"],
        "min_rate": training["min_rate"] or training["rate"],
        "paper_accuracy": _percent(settings["paper_accuracy"]),
        "accuracy": _percent(1 - final.loc[final["converged"], "error"].mean()),
        "accuracy_all_runs": _percent(1 - final["error"].mean()),
        "kept": final["converged"].sum(),
        "runs": len(final),
        "caveat": settings["caveat"],
    }


def _overfit(aggregates: Aggregates, settings: Mapping[str, Any], paper_size: int) -> dict[str, Any]:
    final = _final(aggregates, settings)
    return {
        "noise": settings["noise_low"],
        "paper_size": paper_size,
        "size": settings["train_size"],
        **{name: _percent(final[name].mean()) for name in ("train_error", "error", "error_clean")},
        "runs": len(final),
        "caveat": settings["caveat"],
    }


TABLE_1_VARIANTS = {
    f"spirals_{activation}_{suffix}": change
    for activation in ("sigmoid", "relu")
    for suffix, change in {"glorot": "Glorot init", "steady": "a constant rate of 0.01"}.items()
}
MEASURE = "Test accuracy (points)"


@claim(
    "P11",
    "The networks reach Table 1's accuracies",
    "each of the six is at most 1 point below the paper's",
    "plane_fig7",
    TABLE_1,
    DENSENETS | TABLE_1_VARIANTS,
)
def accuracy_matches(results: Results, family: str) -> Iterator[Finding]:
    for runs in results.classifiers(family, noise=0):
        if runs.kept.final.empty:
            # That no run gets there is a result about accuracy, not a lack of data.
            yield _finding(f"{MEASURE} of all runs, as none converged", runs)
            continue
        yield _finding(MEASURE, runs.kept)
        if len(runs.kept.final) < len(runs.final):
            yield _finding(MEASURE, runs, "discarded runs included")


def _finding(measure: str, runs: ClassifierRuns, variant: str = "") -> Finding:
    ours, printed = means(100 * (1 - runs.final.error)), 100 * runs.setting["paper_accuracy"]
    return Finding(measure, runs, holds=above(-1), variant=variant, **against("the paper", ours, printed))
