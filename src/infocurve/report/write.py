"""From the finished tables and figures to the report's two files."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from infocurve.report.markdown import markdown
from infocurve.report.page import page
from infocurve.report.provenance import versions
from infocurve.storage.atomic import atomic
from infocurve.studies.results import read_by_name


def write_report(
    config: Mapping[str, Any], inputs: Iterable[str | Path], html_path: str | Path, markdown_path: str | Path
) -> None:
    """`inputs` are Parquet and PNG files, known by their names."""
    paths = list(map(Path, inputs))
    parquet = [path for path in paths if path.suffix == ".parquet"]
    figures = {path.stem: path for path in paths if path.suffix == ".png"}
    tables = read_by_name(parquet)
    for path, text in (
        (html_path, page(tables, figures, config, versions(parquet))),
        (markdown_path, markdown(tables["claims"], tables["stopping"])),
    ):
        with atomic(path) as scratch:
            scratch.write_text(text, encoding="utf-8")
