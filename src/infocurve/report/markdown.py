"""The findings, the verdicts and the stopping study as Markdown: for claims.md, and for the manual."""

from collections.abc import Mapping

import pandas as pd

from infocurve.report.findings import FULL_SIZE, Paragraph, findings, undecided
from infocurve.report.summaries import SIGNS, Summary, reading_grids, summaries
from infocurve.report.tables import MISSING, against_rivals, interval, number, scoreboard, under_wrong_noise
from infocurve.studies.noise.paper_table import markdown as _text


def markdown(tables: Mapping[str, pd.DataFrame]) -> str:
    part = blocks(tables)
    headings = {
        "findings": "What was found",
        "undecided": "Undecided",
        "verdicts": "Verdicts",
        "readings": "Under each reading",
        "calibration": "What each test can see",
        "variants": "Variants with another verdict",
        "stopping": "Stopping without a teacher",
    }
    return "\n\n".join(f"## {heading}\n\n{part[name]}" for name, heading in headings.items()) + "\n"


def blocks(tables: Mapping[str, pd.DataFrame]) -> dict[str, str]:
    """Return each piece of Markdown by its name, from claims, calibration, experiments and stopping."""
    found, stopping = summaries(tables["claims"], tables["calibration"]), tables["stopping"]
    notes = [
        (each.claim.name, note)
        for each in found
        for note in [*(f"† {text}" for text in each.caveats), each.primary.note]
        if note
    ]
    moved = pd.DataFrame(
        {"#": summary.claim.name, "Variant": row.variant, "Verdict": row.verdict, **evidence(row)}
        for summary in found
        for _, row in summary.variants.iterrows()
        if row.verdict != summary.primary.verdict
    )
    grids = [
        grid.replace(SIGNS).fillna("").rename_axis("Reading").reset_index() for grid in reading_grids(found)
    ]
    parts = {
        "findings": [
            as_item(place, each)
            for place, each in enumerate(findings(tables["claims"], tables["experiments"]), 1)
        ],
        "undecided": [
            "\n".join(f"- {_text(what)}. {_text(why)}" for what, why in undecided(tables["claims"]).items())
            or "Every claim is decided."
        ],
        "verdicts": [
            as_table(pd.DataFrame(map(_verdict, found))),
            "\n".join(f"- {name}: {_text(note)}" for name, note in notes),
        ],
        "readings": [
            ", ".join(f"{sign} {verdict}" for verdict, sign in SIGNS.items())
            + ". A cell is empty where the reading doesn't apply, or was not run.",
            *map(as_table, grids),
        ],
        "calibration": [as_table(pd.DataFrame(_trials(each) for each in found if len(each.calibration)))],
        "variants": [as_table(moved)],
        "stopping": [
            "Conditions in which the rule, told the true noise, does better or worse than each alternative:",
            as_table(scoreboard(stopping)),
            "Clean test error in excess of the best step's, in %, with 95% intervals:",
            as_table(against_rivals(stopping)),
            "The same for the rule, when the σ or p that it is told is wrong by a factor:",
            as_table(under_wrong_noise(stopping)),
        ],
    }
    return {name: "\n\n".join(filter(None, paragraphs)) for name, paragraphs in parts.items()}


def as_item(place: int, finding: Paragraph) -> str:
    """Return a finding as an item of a numbered list, with what its runs lack of the published scale."""
    item = f"{place}. **{_text(finding.headline)}** {_text(finding.text)}"
    return item if finding.basis == FULL_SIZE else f"{item} *({_text(finding.basis)}.)*"


def _verdict(summary: Summary) -> dict[str, str]:
    claim, primary = summary.claim, summary.primary
    return {"#": claim.name, "Claim": claim.statement, "Verdict": primary.verdict, **evidence(primary)}


def _trials(summary: Summary) -> dict[str, str]:
    return {
        "#": summary.claim.name,
        "Trials": str(summary.calibration.trials.min()),
        "Passes when true": summary.power,
        "Violation": summary.calibration.violation.iloc[0],
        "Smallest caught": summary.caught,
    }


def evidence(row: pd.Series) -> dict[str, str]:
    return {
        "Statistic": row.measure + (f", {row.control_name}" if row.control_name else ""),
        "On": row.case + " †" * bool(row.caveat),
        "Value, 95% interval": f"{number(row.value)} {interval(row.low, row.high)}".removesuffix(
            f" {MISSING}"
        ),
        "Needs": f"{row.side} {number(row.threshold)}" * int(pd.notna(row.threshold)),
        "Runs": str(row.runs),
    }


def as_table(table: pd.DataFrame) -> str:
    if table.empty:
        return "None."
    return table.map(str).map(_text).rename(columns=_text).to_markdown(index=False, disable_numparse=True)
