"""An audit's files: three tables, and one page that needs no network."""

import io
from base64 import b64encode
from pathlib import Path

import numpy as np
import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

from infocurve.label_errors.auditing import ASSUMPTIONS, Audit
from infocurve.label_errors.evidence import Evidence
from infocurve.label_errors.exhibits import Exhibit
from infocurve.plane.notebook import plot_plane
from infocurve.plotting.style import styled
from infocurve.storage.atomic import atomic
from infocurve.storage.parquet import write_table

GRID_CLASSES, COMMONEST = 20, 12


def write_audit(audit: Audit, evidence: Evidence, log: Path, exhibits: list[Exhibit], out: Path) -> None:
    """The page shows as many suspects as there are `exhibits`."""
    transitions = _occupied(audit.transitions)
    templates = Environment(
        loader=PackageLoader("infocurve.report"), autoescape=True, undefined=StrictUndefined
    )
    templates.filters |= {"percent": "{:.1%}".format, "base64": lambda data: b64encode(data).decode()}
    page = templates.get_template("audit.html").render(
        audit=audit,
        name=log.resolve().name,
        assumptions=ASSUMPTIONS,
        plane=_plane(audit, evidence, log),
        grid=len(audit.transitions) <= GRID_CLASSES,
        commonest=transitions[transitions["class"] != transitions["label"]].nlargest(
            COMMONEST, "probability"
        ),
        suspects=zip(audit.suspects.head(len(exhibits)).itertuples(), exhibits, strict=True),
    )
    rate = {"rate": audit.rate, "rate_low": audit.rate_low, "rate_high": audit.rate_high}
    parameters = {"log": str(log), "warnings": audit.warnings}
    write_table(pd.DataFrame([rate | {"examples": len(audit.suspects)}]), out / "rate.parquet", parameters)
    write_table(transitions, out / "transitions.parquet", parameters)
    write_table(audit.suspects, out / "suspects.parquet", parameters)
    with atomic(out / "audit.html") as scratch:
        scratch.write_text(page, encoding="utf-8", errors="replace")


def _occupied(transitions: pd.DataFrame) -> pd.DataFrame:
    rows, columns = np.nonzero(cells := transitions.to_numpy())
    return pd.DataFrame(
        {
            "class": transitions.index[rows],
            "label": transitions.columns[columns],
            "probability": cells[rows, columns],
        }
    )


@styled()
def _plane(audit: Audit, evidence: Evidence, log: Path) -> bytes:
    """A folder's plane has its other splits too. The reference chain ends at the estimated noise."""
    source: Path | pd.DataFrame = log
    if not log.is_dir():
        source = pd.concat(
            evidence.read(step, ["y_true", "y_pred"]).to_pandas().assign(step=step) for step in evidence.steps
        )
    classes = len(audit.transitions)
    figure = plot_plane(
        source, noise=audit.rate if classes <= 2000 and audit.rate < 1 - 1 / classes else None
    )
    figure.savefig(png := io.BytesIO(), format="png", bbox_inches="tight")
    return png.getvalue()
