"""The study of human noise, as one page that needs no network."""

from base64 import b64encode
from pathlib import Path

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

from infocurve.storage.atomic import atomic
from infocurve.storage.parquet import read_table
from infocurve.studies.noise.human import CLAIMS


def write_page(claims: pd.DataFrame, experiments: Path, figures: list[Path], output: Path) -> None:
    templates = Environment(
        loader=PackageLoader("infocurve.report"), autoescape=True, undefined=StrictUndefined
    )
    page = templates.get_template("noise_study.html").render(
        claims=CLAIMS,
        rows=claims.to_dict("records"),
        setting=read_table(experiments).to_pylist()[0],
        figures=[b64encode(figure.read_bytes()).decode() for figure in figures],
    )
    with atomic(output) as scratch:
        scratch.write_text(page, encoding="utf-8")
