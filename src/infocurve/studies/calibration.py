"""calibration.parquet: how often each claim's test says "reproduced" where the claim is true, and false."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from infocurve.studies.bootstrap import resampling
from infocurve.studies.results import Results
from infocurve.studies.verdicts import REPRODUCED, Claim
from infocurve.studies.worlds import Trial

LEAST_POWER, MOST_FALSE_ALARMS = 0.8, 0.1
# A trial's interval is rougher than a verdict's, which averages out over the trials.
TRIAL_RESAMPLES = 250


def calibration_table(results: Results, claims: Sequence[Claim], trials: int) -> pd.DataFrame:
    """Two rows a claim. Where it has several placebos, the row is that of the one that passed most often."""
    worlds = [(claim, world) for claim in claims if claim.truth for world in (claim.truth, *claim.placebos)]
    passes: Counter[int] = Counter()
    with resampling(TRIAL_RESAMPLES):
        for number in range(trials):
            trial = Trial(results, number)
            passes.update(
                i for i, (claim, world) in enumerate(worlds) if _passes(claim, trial.results(world))
            )
    table = pd.DataFrame(
        {
            "claim": claim.name,
            "truth": world is claim.truth,
            "trials": trials,
            "share_reproduced": passes[i] / trials,
            "world": world.description,
        }
        for i, (claim, world) in enumerate(worlds)
    )
    worst = table.groupby(["claim", "truth"], sort=False).share_reproduced.idxmax()
    return table.loc[worst].reset_index(drop=True)


def _passes(claim: Claim, results: Results) -> bool:
    return all(finding.verdict == REPRODUCED for finding in claim.findings(results))


@dataclass(frozen=True)
class Doubt:
    """Why a test's verdict can't be used."""

    reason: str
    # Too little power is the fault of the runs; passing a placebo is the test's, on any runs.
    on_any_runs: bool


def doubt(claim: Claim, calibration: pd.DataFrame) -> Doubt | None:
    rows = calibration[calibration.claim == claim.name]
    shares = dict(zip(rows.truth, rows.share_reproduced, strict=True))
    if len(shares) < 2:
        return (
            Doubt("The test has not been tried on a true case and a placebo.", True)
            if claim.tallied
            else None
        )
    if shares[False] > MOST_FALSE_ALARMS:
        return Doubt(f"The test passes {shares[False]:.0%} of the trials in which the claim is false.", True)
    if shares[True] < LEAST_POWER:
        reason = f"With runs like these, the test passes only {shares[True]:.0%} of the trials"
        return Doubt(f"{reason} in which the claim is true.", False)
    return None
