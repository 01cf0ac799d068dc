"""The stopping study's tidy table, as tables to read."""

from collections.abc import Callable

import pandas as pd

from infocurve.report.numbers import MISSING, number, percent
from infocurve.studies.stopping.comparison import BEST, OUTCOMES, RIVALS, RULE

CONDITION = ["task", "noise", "train_size"]


def scoreboard(stopping: pd.DataFrame) -> pd.DataFrame:
    """In how many conditions the rule, told the true noise, beats each rival."""
    groups = stopping[stopping.method.isin(RIVALS)].groupby(["task", "method"], sort=False)
    return pd.DataFrame(
        {
            "task": task,
            "against": method,
            **{name: (rows.verdict == name).sum() for name in OUTCOMES.values()},
        }
        for (task, method), rows in groups
    )


def against_rivals(stopping: pd.DataFrame) -> pd.DataFrame:
    def cells(rows: pd.DataFrame) -> dict[str, str]:
        best, rule = rows[rows.method == BEST].iloc[0], rows[rows.factor == 1].iloc[0]
        rivals = {
            row.method: f"{_excess(row)}: {row.verdict}"
            for _, row in rows[rows.method.isin(RIVALS)].iterrows()
        }
        return {
            "runs": str(rule.runs),
            "error at the best step": number(best.error),
            RULE: _excess(rule),
            **rivals,
        }

    return _by_condition(stopping, cells)


def under_wrong_noise(stopping: pd.DataFrame) -> pd.DataFrame:
    def cells(rows: pd.DataFrame) -> dict[str, str]:
        return {f"× {row.factor:g}": _excess(row) for _, row in rows[rows.method == RULE].iterrows()}

    return _by_condition(stopping, cells)


def _by_condition(stopping: pd.DataFrame, cells: Callable[[pd.DataFrame], dict[str, str]]) -> pd.DataFrame:
    return pd.DataFrame(
        {"task": task, "σ² or p": f"{noise:g}", "rows": f"{size:,.0f}", **cells(rows)}
        for (task, noise, size), rows in stopping.groupby(CONDITION, sort=False)
    ).fillna(MISSING)


def _excess(row: pd.Series) -> str:
    outcomes = {"never fired": row.never_fired, "at once": row.fired_at_once}
    notes = ", ".join(f"{count:.0f} {name}" for name, count in outcomes.items() if count > 0)
    return percent(row.value, row.low, row.high) + (f" ({notes})" if notes else "")
