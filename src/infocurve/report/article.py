"""Refresh README.md and docs/results.md from the published run.

    python -m infocurve.report.article

The numbers and tables come from published/report/. The pictures are those in results/published/figures/,
and one that has not been drawn there stays as it is.
"""

import re
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from infocurve.report.markdown import as_table, blocks, evidence
from infocurve.storage.atomic import write_text
from infocurve.studies.results import read_by_name

PAGES = Path("README.md"), Path("docs/results.md")
_REPORT, _DRAWN, _PICTURES = Path("published/report"), Path("results/published/figures"), Path("docs/figures")
_PLACE = re.compile(r"(<!-- results (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)
# The rows of claims.parquet that stand beside the article's figures.
_STATISTICS = {
    "rules": "claim == 'C1' and measure.str.startswith('Mean excess')",
    "sharp": "claim == 'C2' and role == 'secondary' or reading.str.startswith('centred') and decides",
    "width": "claim == 'C6' and role == 'secondary'",
}


def refilled(page: str, tables: Mapping[str, pd.DataFrame]) -> str:
    """Return the page with each `<!-- results name -->` … `<!-- end -->` filled from the report's tables."""
    made = blocks(tables) | {
        "accuracies": _accuracies(pd.concat([tables["plane_table1"], tables["plane_table2"]])),
        **{name: _statistics(tables["claims"].query(rows)) for name, rows in _STATISTICS.items()},
    }
    return _PLACE.sub(lambda place: f"{place[1]}{made[place[2]]}\n{place[3]}", page)


def _statistics(rows: pd.DataFrame) -> str:
    def cells(row: Any) -> dict[str, str]:
        shown = evidence(row)
        return shown | {"Statistic": ", ".join(filter(None, [shown["Statistic"], row.variant]))}

    table = pd.DataFrame(map(cells, rows.dropna(subset="value").itertuples()))
    return as_table(table.drop(columns=["On", "Needs"]))


def _accuracies(table: pd.DataFrame) -> str:
    def cells(row: Any) -> dict[str, str]:
        return {
            "Network": row.experiment,
            "Paper": f"{row.paper_accuracy:.1f}",
            "Ours, runs kept": f"{row.accuracy:.1f}",
            "Ours, all runs": f"{row.accuracy_all_runs:.1f}",
            "Kept": f"{row.kept:,} of {row.runs:,}",
        }

    return as_table(pd.DataFrame(map(cells, table.itertuples())))


def main() -> None:
    if not all(path.exists() for path in (*PAGES, _REPORT)):
        sys.exit(f"error: run this in the repository's top folder, which has {_REPORT}.")
    tables = read_by_name(sorted(_REPORT.rglob("*.parquet")))
    for page in PAGES:
        write_text(refilled(page.read_text("utf-8"), tables), page)
    for picture in _PICTURES.glob("*.png"):
        if (_DRAWN / picture.name).exists():
            shutil.copyfile(_DRAWN / picture.name, picture)


if __name__ == "__main__":
    main()
