"""The verdicts and the stopping study as Markdown: for claims.md, and for the marked places in the manual.

`python -m infocurve.report.markdown README.md docs/results.md` refills those places from `docs/results/`.
"""

import re
import sys
from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from infocurve.report.summaries import SIGNS, Summary, by_standing, primary_tally, reading_grids, summaries
from infocurve.report.tables import against_rivals, interval, number, scoreboard, under_wrong_noise
from infocurve.storage.atomic import atomic
from infocurve.studies.results import read_by_name

_PLACE = re.compile(r"(<!-- (\w+) (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


def markdown(tables: Mapping[str, pd.DataFrame]) -> str:
    part = blocks(tables)
    page = [
        "## Verdicts",
        part["tally"],
        part["verdicts"],
        "## Under each reading",
        part["readings"],
        "## How often each test says “reproduced”",
        part["calibration"],
        "## Variants with another verdict",
        part["variants"],
        "## Stopping without a teacher",
        part["stopping"],
    ]
    return "\n\n".join(page) + "\n"


def blocks(tables: Mapping[str, pd.DataFrame]) -> dict[str, str]:
    """From the tables claims, calibration and stopping."""
    found, stopping = summaries(tables["claims"], tables["calibration"]), tables["stopping"]
    counts = ", ".join(f"{name}: {len(group)}" for name, group in by_standing(found).items()).capitalize()
    notes = [
        (each.claim.name, note)
        for each in found
        for note in [*(f"† {text}" for text in each.caveats), each.primary.note]
        if note
    ]
    moved = pd.DataFrame(
        {"#": summary.claim.name, "Variant": row.variant, "Verdict": row.verdict, **_evidence(row)}
        for summary in found
        for _, row in summary.variants.iterrows()
        if row.verdict != summary.primary.verdict
    )
    grids = [
        grid.replace(SIGNS).fillna("").rename_axis("Reading").reset_index() for grid in reading_grids(found)
    ]
    parts = {
        "tally": [f"**{counts}.** By the primary reading alone: {primary_tally(found)}."],
        "brief": [_table(pd.DataFrame(_brief(each) for each in found if each.claim.tallied))],
        "verdicts": [
            _table(pd.DataFrame(map(_verdict, found))),
            "\n".join(f"- {name}: {_text(note)}" for name, note in notes),
        ],
        "readings": [", ".join(f"{sign} {verdict}" for verdict, sign in SIGNS.items()), *map(_table, grids)],
        "calibration": [_table(pd.DataFrame(_trials(each) for each in found if len(each.calibration)))],
        "variants": [_table(moved)],
        "stopping": [
            "Conditions in which the rule, told the true noise, does better or worse than each alternative:",
            _table(scoreboard(stopping)),
            "Clean test error in excess of the best step's, in %, with 95% intervals:",
            _table(against_rivals(stopping)),
            "The same for the rule, when the σ or p that it is told is wrong by a factor:",
            _table(under_wrong_noise(stopping)),
        ],
    }
    return {name: "\n\n".join(filter(None, paragraphs)) for name, paragraphs in parts.items()}


def refilled(page: str, results: Path) -> str:
    """The page, with each `<!-- scale block -->` … `<!-- end -->` filled from the tables in results/scale."""
    scales = {scale for _, scale, _, _ in _PLACE.findall(page)}
    made = {scale: blocks(read_by_name((results / scale).glob("*.parquet"))) for scale in scales}
    return _PLACE.sub(lambda place: f"{place[1]}{made[place[2]][place[3]]}\n{place[4]}", page)


def _brief(summary: Summary) -> dict[str, str]:
    claim = summary.claim
    return {
        "#": claim.name,
        "Claim": claim.gist,
        "Verdict": summary.primary.verdict,
        "But": summary.reversals,
    }


def _verdict(summary: Summary) -> dict[str, str]:
    claim, primary = summary.claim, summary.primary
    return {"#": claim.name, "Claim": claim.statement, "Verdict": primary.verdict, **_evidence(primary)}


def _trials(summary: Summary) -> dict[str, str]:
    trials = str(summary.calibration.trials.min())
    return {
        "#": summary.claim.name,
        "Trials": trials,
        "When true": summary.share(True),
        "When false": summary.share(False),
    }


def _evidence(row: pd.Series) -> dict[str, str]:
    return {
        "Statistic": row.measure + (f", {row.control_name}" if row.control_name else ""),
        "On": row.case + " †" * bool(row.caveat),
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


if __name__ == "__main__":
    for path in map(Path, sys.argv[1:]):
        with atomic(path) as scratch:
            scratch.write_text(refilled(path.read_text("utf-8"), Path("docs/results")), encoding="utf-8")
