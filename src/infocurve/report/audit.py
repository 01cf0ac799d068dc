"""An audit's files: three tables, and one page that needs no network."""

import io
from base64 import b64encode
from pathlib import Path

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

from infocurve.data.dataset import Dataset
from infocurve.label_errors.auditing import ASSUMPTIONS, Audit, occupied
from infocurve.label_errors.evidence import Evidence
from infocurve.label_errors.exhibits import Exhibit, exhibit
from infocurve.plane.notebook import plot_plane
from infocurve.plotting.style import styled
from infocurve.storage.atomic import atomic
from infocurve.storage.parquet import write_table
from infocurve.studies.audits import audited_runs, train_ids

GRID_CLASSES, COMMONEST, TOP = 20, 12, 100


def write_audit(audit: Audit, evidence: Evidence, log: Path, exhibits: list[Exhibit], out: Path) -> None:
    """The page shows as many suspects as there are `exhibits`. A folder's plane has its other splits too."""
    page = _page(audit, log.resolve().name, log if log.is_dir() else _predictions(evidence), exhibits)
    rate = {"rate": audit.rate, "rate_low": audit.rate_low, "rate_high": audit.rate_high}
    parameters = {"log": str(log), "warnings": audit.warnings}
    write_table(pd.DataFrame([rate | {"examples": len(audit.suspects)}]), out / "rate.parquet", parameters)
    write_table(occupied(audit.transitions), out / "transitions.parquet", parameters)
    write_table(audit.suspects, out / "suspects.parquet", parameters)
    with atomic(out / "audit.html") as scratch:
        scratch.write_bytes(page)


def write_experiments_page(scores: Path, data: Path, path: Path) -> None:
    """The first run in `scores`."""
    dataset = Dataset.load(data)
    run = next(audited_runs(scores, dataset))
    rows = pd.Index(train_ids(dataset)).get_indexer(pd.Index(run.audit.suspects["id"].head(TOP)))
    exhibits = [exhibit(picture=x if x.ndim == 3 else None) for x in dataset.x_train[rows]]
    with atomic(path) as scratch:
        scratch.write_bytes(_page(run.audit, run.evidence.name, _predictions(run.evidence), exhibits))


def _page(audit: Audit, name: str, log: Path | pd.DataFrame, exhibits: list[Exhibit]) -> bytes:
    mistakes = occupied(audit.transitions).loc[lambda cells: cells["class"] != cells["label"]]
    templates = Environment(
        loader=PackageLoader("infocurve.report"), autoescape=True, undefined=StrictUndefined
    )
    templates.filters |= {"percent": "{:.1%}".format, "base64": lambda data: b64encode(data).decode()}
    page = templates.get_template("audit.html").render(
        audit=audit,
        name=name,
        assumptions=ASSUMPTIONS,
        plane=_plane(audit, log),
        grid=len(audit.transitions) <= GRID_CLASSES,
        commonest=mistakes.nlargest(COMMONEST, "probability"),
        suspects=zip(audit.suspects.head(len(exhibits)).itertuples(), exhibits, strict=True),
    )
    return page.encode(errors="replace")


def _predictions(evidence: Evidence) -> pd.DataFrame:
    steps = (
        evidence.read(step, ["y_true", "y_pred"]).to_pandas().assign(step=step) for step in evidence.steps
    )
    return pd.concat(steps).assign(split="out of sample" if evidence.out_of_sample else "train")


@styled()
def _plane(audit: Audit, log: Path | pd.DataFrame) -> bytes:
    """The reference chain ends at the estimated noise."""
    classes = len(audit.transitions)
    figure = plot_plane(log, noise=audit.rate if classes <= 2000 and audit.rate < 1 - 1 / classes else None)
    figure.savefig(png := io.BytesIO(), format="png", bbox_inches="tight")
    return png.getvalue()
