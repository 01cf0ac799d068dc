"""C2 and C3: what noise does to the eigenvalues, against a clean continuation from the same weights."""

from collections.abc import Iterator

import pandas as pd

from infocurve.claims.bootstrap import means
from infocurve.claims.findings import Control, Finding, against
from infocurve.claims.results import Results, StudentRuns
from infocurve.claims.verdicts import Threshold, below

DELAYS = {0: "at the switch", 50: "50 steps later", 200: "200 steps later"}
LOWER = [2, 3, 4, 5]
# A snapshot may stand in for a step this far away.
NEAR = 25
# The solver's own tolerance is no change.
DECIMALS = 4


def first_eigenvalue_ignores_noise(results: Results, family: str) -> Iterator[Finding]:
    for noisy, clean in _arms(results, family):
        for delay, when in DELAYS.items():
            pairs = _pairs(noisy, clean, delay, [1])
            pairs = pairs.assign(change=pairs.change.abs())
            yield _finding(f"Absolute relative change of λ₁, {when}", noisy, pairs, below(0.05))
        # λ₁ could seem untouched just by being much the largest.
        first, lower = (means(_pairs(noisy, clean, 0, ranks).moved) for ranks in ([1], LOWER))
        measure = "Absolute change of λ₁ in its own units, at the switch"
        yield Finding(measure, noisy, holds=below(0), decisive=False, **against("λ₂…λ₅", first, lower))


def lower_eigenvalues_drop(results: Results, family: str) -> Iterator[Finding]:
    for noisy, clean in _arms(results, family):
        for delay, when in DELAYS.items():
            pairs = _pairs(noisy, clean, delay, LOWER)
            yield _finding(f"Relative change of λ₂…λ₅, {when}", noisy, pairs, below(0), decisive=not delay)
        for rank, name in zip(LOWER, "₂₃₄₅", strict=True):
            pairs = _pairs(noisy, clean, 0, [rank])
            yield _finding(
                f"Relative change of λ{name}, at the switch", noisy, pairs, below(0), decisive=False
            )


def _arms(results: Results, family: str) -> Iterator[tuple[StudentRuns, StudentRuns]]:
    arms = results.students(family)
    noisy, clean = ([runs for runs in arms if runs.setting["switch_to"] == to] for to in ("noisy", "clean"))
    return zip(noisy, clean, strict=False)


def _pairs(noisy: StudentRuns, clean: StudentRuns, delay: int, ranks: list[int]) -> pd.DataFrame:
    """For each run that switched: both arms' values, and the relative and absolute change, over the ranks."""
    both = noisy.eigenvalues.merge(clean.eigenvalues, on=["run", "step", "rank"], suffixes=("", "_clean"))
    since = both.step - both.run.map(noisy.outcomes.switch_step.astype(float))
    both = both.assign(miss=(since - delay).abs())[(since >= 0) & both["rank"].isin(ranks)]
    both = both[(both.miss == both.groupby("run").miss.transform("min")) & (both.miss <= NEAR)]
    change = ((both.value - both.value_clean) / both.value_clean.abs()).round(DECIMALS)
    both = both.assign(change=change, moved=(change * both.value_clean).abs())
    return both.groupby("run")[["value", "value_clean", "change", "moved"]].mean().dropna()


def _finding(
    measure: str, on: StudentRuns, pairs: pd.DataFrame, holds: Threshold, decisive: bool = True
) -> Finding:
    control = Control("from the clean continuation's", pairs.value.mean(), pairs.value_clean.mean())
    return Finding(measure, on, means(pairs.change).estimate(), holds, control, decisive)
