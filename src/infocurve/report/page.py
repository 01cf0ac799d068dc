"""report.html: one file that needs no network, and runs no script."""

from base64 import b64encode
from collections.abc import Mapping
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import yaml
from jinja2 import Environment, PackageLoader, StrictUndefined

from infocurve.report import numbers, stopping
from infocurve.report.summaries import summaries, tally
from infocurve.studies.verdicts import FEWEST_RUNS

FIGURES = {
    "plane_fig1": "Information plane, Figure 1: the system model",
    "plane_fig2": "Information plane, Figure 2: DenseNet on CIFAR-100",
    "plane_fig3": "Information plane, Figure 3: trajectories beside the α-chain",
    "plane_fig4": "Information plane, Figure 4: the same under Fano's bound",
    "plane_fig5": "Information plane, Figure 5: underfitting and overfitting",
    "plane_fig6": "Information plane, Figure 6: Mrs Gerber's bound",
    "plane_fig7": "Information plane, Figure 7: three activations",
    "plane_fig8": "Information plane, Figure 8: DenseNet on CIFAR-10",
    "curvature_fig1": "Curvature, Figure 1: the crossing and the test minimum",
    "curvature_fig2": "Curvature, Figure 2: noise injection",
    "curvature_fig3": "Curvature, Figure 3: likelihoods, test error and entropy",
    "stopping": "The stopping rule: against its alternatives, under a wrong noise level, and on the plane",
}
TABLES = {
    "plane_table1": "Table 1: spirals and MNIST",
    "plane_table2": "Table 2: DenseNets",
    "plane_table3": "Table 3: data set sizes for overfitting",
}


def page(
    tables: Mapping[str, pd.DataFrame],
    figures: Mapping[str, Path],
    config: Mapping[str, Any],
    versions: Mapping[str, str],
) -> str:
    """`tables` holds claims, stopping, attrition, experiments and the paper's three; `figures` their PNGs."""
    found = summaries(tables["claims"])
    sections = {name: list(group) for name, group in groupby(found, lambda summary: summary.claim.figure)}
    shrunk = tables["experiments"].query("caveat != ''").groupby("caveat", sort=False).family.unique()
    return (
        _environment()
        .get_template("report.html")
        .render(
            summaries=found,
            tally=tally(found),
            fewest_runs=FEWEST_RUNS,
            sections=sections,
            captions=FIGURES,
            images={name: b64encode(path.read_bytes()).decode() for name, path in figures.items()},
            scoreboard=stopping.scoreboard(tables["stopping"]),
            against_rivals=stopping.against_rivals(tables["stopping"]),
            under_wrong_noise=stopping.under_wrong_noise(tables["stopping"]),
            paper_tables={title: tables[name] for name, title in TABLES.items()},
            attrition=tables["attrition"].groupby("study", sort=False),
            shrunk=shrunk,
            scale=config["scale"],
            config=yaml.safe_dump(dict(config), sort_keys=False, allow_unicode=True, default_flow_style=None),
            versions=versions,
        )
    )


def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("infocurve.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"number": numbers.number, "cell": _cell}
    environment.globals |= {"interval": numbers.interval, "gauge": _gauge}
    environment.tests["missing"] = pd.isna
    return environment


def _cell(value: Any) -> str:
    if pd.isna(value):
        return numbers.MISSING
    return f"{value:g}" if isinstance(value, float) else str(value)


def _gauge(row: pd.Series) -> dict[str, float]:
    """Where an interval, its value and its threshold fall on a line from 0 to 100."""
    marks = row[["low", "value", "high", "threshold"]].astype(float)
    places = 8 + 84 * (marks - marks.min()) / (np.ptp(marks) or 1)
    return {str(name): round(place, 1) for name, place in places.items()}
