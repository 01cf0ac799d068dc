"""The rows of claims.parquet, arranged claim by claim."""

from collections import Counter
from dataclasses import dataclass

import pandas as pd

from infocurve.studies.catalogue import CLAIMS
from infocurve.studies.judging import weakest
from infocurve.studies.verdicts import WORST_FIRST, Claim


@dataclass(frozen=True)
class Summary:
    claim: Claim
    rows: pd.DataFrame

    @property
    def primary(self) -> pd.Series:
        return self.rows[self.rows.role == "primary"].iloc[0]

    @property
    def required(self) -> pd.DataFrame:
        return self.rows[self.rows.role.isin(["primary", "required"])]

    @property
    def secondary(self) -> pd.DataFrame:
        return self.rows[(self.rows.role == "secondary") & (self.rows.variant == "")]

    @property
    def variants(self) -> pd.DataFrame:
        """Each variant's verdict, which is that of its weakest row."""
        groups = self.rows[self.rows.role == "variant"].groupby(["variant", "experiment"], sort=False)
        return self.rows.loc[[weakest(rows).name for _, rows in groups]]

    @property
    def caveats(self) -> list[str]:
        return list(filter(None, self.required.caveat.unique()))


def summaries(claims: pd.DataFrame) -> list[Summary]:
    found = (Summary(claim, claims[claims.claim == claim.name]) for claim in CLAIMS)
    return [summary for summary in found if len(summary.rows)]


def tally(found: list[Summary]) -> dict[str, int]:
    """How many claims got each verdict, the best first."""
    counts = Counter(summary.primary.verdict for summary in found if summary.claim.tallied)
    return {verdict: counts[verdict] for verdict in reversed(WORST_FIRST)}
