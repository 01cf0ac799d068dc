"""The verdicts and the stopping study as Markdown, to paste into a README or a paper's notes."""

import re

import pandas as pd

from infocurve.report.summaries import Summary, summaries, tally
from infocurve.report.tables import against_rivals, interval, number, scoreboard, under_wrong_noise


def markdown(claims: pd.DataFrame, stopping: pd.DataFrame) -> str:
    found = summaries(claims)
    counts = ", ".join(f"{count} {verdict}" for verdict, count in tally(found).items())
    moved = pd.DataFrame(
        {"#": summary.claim.name, "Variant": row.variant, "Verdict": row.verdict, **_evidence(row)}
        for summary in found
        for _, row in summary.variants.iterrows()
        if row.verdict != summary.primary.verdict
    )
    blocks = [
        "## Verdicts",
        f"{counts}. Each claim shows the weakest of the statistics that it needs.",
        _table(pd.DataFrame(map(_verdict, found))),
        *(f"- {summary.claim.name}: {_text(caveat)}" for summary in found for caveat in summary.caveats),
        "## Variants with another verdict",
        _table(moved),
        "## Stopping without a teacher",
        "Conditions in which the rule, told the true noise, does better or worse than each alternative:",
        _table(scoreboard(stopping)),
        "Clean test error in excess of the best step's, in %, with 95% intervals:",
        _table(against_rivals(stopping)),
        "The same for the rule, when the σ or p that it is told is wrong by a factor:",
        _table(under_wrong_noise(stopping)),
    ]
    return "\n\n".join(blocks) + "\n"


def _verdict(summary: Summary) -> dict[str, str]:
    claim, primary = summary.claim, summary.primary
    return {"#": claim.name, "Claim": claim.statement, "Verdict": primary.verdict, **_evidence(primary)}


def _evidence(row: pd.Series) -> dict[str, str]:
    control = f", {row.control_name} ({number(row.measured)} against {number(row.control)})"
    return {
        "Statistic": row.measure + (control if row.control_name else ""),
        "On": f"{row.case} ({row.caveat})" if row.caveat else row.case,
        "Value, 95% interval": f"{number(row.value)} {interval(row.low, row.high)}",
        "Needs": f"{row.side} {number(row.threshold)}",
        "Runs": str(row.runs),
    }


def _table(table: pd.DataFrame) -> str:
    if table.empty:
        return "None."
    return table.map(_text).rename(columns=_text).to_markdown(index=False, disable_numparse=True)


def _text(cell: object) -> str:
    r"""
    >>> print(_text("H(ŷ|y) of <b>a_b</b>, *$x$* < 1"))
    H(ŷ\|y) of \<b>a_b\</b>, \*\$x\$\* < 1
    """
    return re.sub(r"[\\|*`$]|<(?! )|\](?=\()|\b_|_\b", r"\\\g<0>", " ".join(str(cell).split()))
