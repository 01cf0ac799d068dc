"""The rows of claims.parquet and calibration.parquet, arranged claim by claim and put into words."""

from dataclasses import dataclass

import pandas as pd

from infocurve.report.tables import MISSING, interval, number
from infocurve.studies.catalogue import CLAIMS
from infocurve.studies.judging import weakest
from infocurve.studies.results import PRIMARY
from infocurve.studies.verdicts import INCONCLUSIVE, NOT_MEASURED, NOT_REPRODUCED, REPRODUCED, PaperClaim

DEPENDS = "depends on the reading"
SIGNS = {REPRODUCED: "✓", NOT_REPRODUCED: "✗", INCONCLUSIVE: "?"}


@dataclass(frozen=True)
class Summary:
    claim: PaperClaim
    rows: pd.DataFrame
    calibration: pd.DataFrame

    @property
    def primary(self) -> pd.Series:
        return self.rows[self.rows.role == "primary"].iloc[0]

    @property
    def required(self) -> pd.DataFrame:
        return self.rows[self.rows.role.isin(["primary", "required"])]

    @property
    def secondary(self) -> pd.DataFrame:
        return self.rows[self.rows.role == "secondary"]

    @property
    def readings(self) -> pd.DataFrame:
        """The row that decides each reading but the primary one."""
        return self.rows[self.rows.decides & (self.rows.reading != PRIMARY.name)]

    @property
    def variants(self) -> pd.DataFrame:
        """Each variant's verdict, which is that of its weakest row."""
        rows = self.rows[(self.rows.role == "variant") & (self.rows.reading == "")]
        groups = rows.groupby(["variant", "experiment"], sort=False)
        return rows.loc[[weakest(group).name for _, group in groups]]

    @property
    def caveats(self) -> list[str]:
        return list(filter(None, self.required.caveat.unique()))

    @property
    def reversals(self) -> str:
        """The readings that settle the claim otherwise than the primary one, in words."""
        others = self.readings[~self.readings.verdict.isin([INCONCLUSIVE, self.primary.verdict])]
        return "; ".join(
            f"{verdict} with {listed(list(rows.reading), 'or')}"
            for verdict, rows in others.groupby("verdict")
        )

    @property
    def standing(self) -> str:
        """An undecided claim stays so, whatever another reading says."""
        verdict = str(self.primary.verdict)
        return DEPENDS if self.reversals and verdict != INCONCLUSIVE else verdict

    @property
    def would_change(self) -> str:
        row, parts = self.primary, [self.claim.hinges_on]
        if self.reversals:
            parts.append(f"It is {self.reversals}.")
        if pd.notna(row.low) and not row.note:
            needs = f"{'below' if row.side == '<' else 'above'} {number(row.threshold)}"
            now = f"The deciding number is {number(row.value)} {interval(row.low, row.high)}"
            parts.append(
                {
                    REPRODUCED: f"{now}: the verdict stands while that interval stays {needs}.",
                    NOT_REPRODUCED: f"{now}, and would have to be {needs}.",
                    INCONCLUSIVE: f"{now}, and must be {needs}: more runs would narrow it.",
                }[row.verdict]
            )
        return " ".join(filter(None, parts))

    @property
    def power(self) -> str:
        """How often the test passes where the claim is true."""
        shares = self.calibration.share_reproduced[self.calibration.truth]
        return f"{100 * shares.item():.3g}%" if len(shares) else MISSING

    @property
    def caught(self) -> str:
        return number(self.calibration.smallest_caught.min())


def summaries(claims: pd.DataFrame, calibration: pd.DataFrame) -> list[Summary]:
    found = (
        Summary(claim, claims[claims.claim == claim.name], calibration[calibration.claim == claim.name])
        for claim in CLAIMS
    )
    return [summary for summary in found if len(summary.rows)]


def reading_grids(found: list[Summary]) -> list[pd.DataFrame]:
    """For each paper, the verdicts with a row for each reading and a column for each claim."""
    grids: dict[str, dict[str, pd.Series]] = {}
    for summary in found:
        if summary.claim.readings:
            verdicts = summary.rows[summary.rows.decides].set_index("reading")
            absent = summary.rows[(summary.rows.measure == NOT_MEASURED) & (summary.rows.role == "variant")]
            lacking = verdicts.index.isin(absent.reading)
            verdicts = verdicts[~lacking | (verdicts.verdict != INCONCLUSIVE) | (verdicts.role == "primary")]
            grids.setdefault(summary.claim.name[0], {})[summary.claim.name] = verdicts.verdict
    return [pd.concat(columns, axis=1, sort=False) for columns in grids.values()]


def listed(items: list[str], last: str = "and") -> str:
    """
    >>> listed(["a"]), listed(["a", "b", "c"])
    ('a', 'a, b and c')
    """
    return f" {last} ".join(filter(None, [", ".join(items[:-1]), items[-1]]))
