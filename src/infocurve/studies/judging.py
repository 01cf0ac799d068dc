"""claims.parquet: a row for each finding, and one primary row for each claim."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict, replace

import numpy as np
import pandas as pd

from infocurve.studies.bootstrap import Estimate
from infocurve.studies.catalogue import CLAIMS
from infocurve.studies.results import Results, Runs
from infocurve.studies.verdicts import NOT_REPRODUCED, WORST_FIRST, Claim, Finding, above


def claims_table(results: Results, claims: Iterable[Claim] = CLAIMS) -> pd.DataFrame:
    """A claim holds when all its required rows do, so the weakest of them becomes its primary row."""
    tables = []
    for claim in claims:
        rows = pd.DataFrame(_row(claim, finding) for finding in _findings(claim, results))
        rows.loc[weakest(rows[rows.role == "required"]).name, "role"] = "primary"
        tables.append(rows)
    return pd.concat(tables, ignore_index=True)


def weakest(rows: pd.DataFrame) -> pd.Series:
    """The row with the worst verdict; of several, the one that clears its threshold by the fewest widths."""
    clearance = (rows.value - rows.threshold) * np.where(rows.side == ">", 1, -1)
    order = pd.DataFrame(
        {
            "verdict": rows.verdict.map(WORST_FIRST.index),
            # A failure on the real thing says more than one on a stand-in.
            "excused": (rows.verdict == NOT_REPRODUCED) & (rows.caveat != ""),
            "margin": clearance / (rows.high - rows.low + 1e-9),
        }
    )
    return rows.loc[order.sort_values(["verdict", "excused", "margin"]).index].iloc[0]


def _findings(claim: Claim, results: Results) -> Iterator[Finding]:
    for family in claim.families:
        found = list(claim.check(results, family))
        yield from found
        if not any(finding.decisive for finding in found):
            absent = Runs({"experiment": family, "caveat": ""})
            yield Finding(
                "Not measured: an experiment or its control was not run", absent, Estimate(), above(np.nan)
            )
    for family, change in claim.variants.items():
        for finding in claim.check(results, family):
            yield replace(finding, variant=", ".join(filter(None, [change, finding.variant])))


def _row(claim: Claim, finding: Finding) -> dict:
    holds, role = finding.holds, "variant" if finding.variant else "required"
    return {
        "claim": claim.name,
        "statistic": " · ".join(filter(None, [finding.measure, finding.on.label, finding.variant])),
        **asdict(finding.estimate),
        "side": holds.side if holds else None,
        "threshold": float(holds.value) if holds else np.nan,
        "verdict": holds.verdict(finding.estimate) if holds else None,
        "role": role if finding.decisive else "secondary",
        "measured": finding.control.measured,
        "control": finding.control.value,
        "control_name": finding.control.name,
        "measure": finding.measure,
        "experiment": finding.on.setting["experiment"],
        "case": finding.on.label,
        "variant": finding.variant,
        "caveat": finding.on.setting["caveat"],
    }


COUNTS = ["runs", "discarded", "collapsed", "diverged", "never_crossed", "censored", "never_switched"]


def attrition_table(results: Results) -> pd.DataFrame:
    """A row for each experiment and noise level. A count that doesn't apply to it is null."""
    classifiers = [
        {
            "study": "plane",
            "case": runs.label,
            "runs": len(runs.final),
            "discarded": (~runs.final.converged).sum(),
            "collapsed": runs.final.collapsed.sum(),
            "diverged": (~np.isfinite(runs.final.train_loss)).sum(),
        }
        for family in results.families("plane")
        for runs in results.classifiers(family)
    ]
    students = [
        {
            "study": "curvature",
            "case": runs.label,
            "runs": len(runs.outcomes),
            "diverged": len(runs.diverged),
            **(
                {"never_switched": runs.outcomes.switch_step.isna().sum()}
                if pd.notna(runs.setting["switch_to"])
                else {
                    "never_crossed": runs.outcomes.crossing_step.isna().sum(),
                    "censored": runs.outcomes.censored.sum(),
                }
            ),
        }
        for family in results.families("curvature")
        for runs in results.students(family)
    ]
    table = pd.DataFrame(classifiers + students, columns=["study", "case", *COUNTS])
    return table.astype(dict.fromkeys(COUNTS, "Int64"))
