"""Curves over runs: which runs count, their mean, and their spread."""

from collections.abc import Sequence

import pandas as pd


def kept_runs(trajectories: pd.DataFrame) -> tuple[pd.DataFrame, str]:
    """The converged runs' rows, and the count in words. If none converged, all of them."""
    total, kept = trajectories["run"].nunique(), trajectories[trajectories["converged"]]
    if kept.empty:
        return trajectories, f"none of {total} converged"
    return kept, f"{kept['run'].nunique()}/{total} runs"


def over_runs(rows: pd.DataFrame, by: str, columns: Sequence[str], centre: str = "mean") -> pd.DataFrame:
    """For each value of `by`: the columns' centre, and their quartiles as `…_low` and `…_high`."""
    groups = rows.groupby(by)[list(columns)]
    parts = [
        groups.agg(centre),
        groups.quantile(0.25).add_suffix("_low"),
        groups.quantile(0.75).add_suffix("_high"),
    ]
    return pd.concat(parts, axis=1).assign(runs=groups.size()).reset_index()
