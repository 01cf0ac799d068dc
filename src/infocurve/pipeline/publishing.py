"""Which tables published/ holds, and which results they are packed from."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from infocurve import InputError
from infocurve.config.load import LoadedConfig
from infocurve.pipeline.plan import Plan

FOLDER = Path("published")
_REPORT = (
    *("claims", "readings", "calibration", "experiments", "controls/experiments"),
    *(f"tables/{name}" for name in ("attrition", "stopping", "plane_table1", "plane_table2")),
)


def unpublished(plan: Plan, paper: LoadedConfig) -> list[Path]:
    """Return what published/ lacks, of the experiments in `select` or else of all and the report."""
    names = [name for name in plan.config.selected() or plan.members("") if name in plan.members("")]
    _check_unchanged(plan, paper, names)
    files = [] if plan.settings.select else [FOLDER / "report" / f"{table}.parquet" for table in _REPORT]
    for name in names:
        pieces = [piece for table in sorted(plan.tables(name)) for piece in plan.pieces(name, table)]
        files += [FOLDER / "runs" / name / piece for piece in ["experiments.parquet", *pieces]]
    return [file for file in files if not file.exists()]


def sources(plan: Plan, paper: LoadedConfig, piece: str) -> dict[str, Any]:
    """Return the table that a file of published/ is packed from, and a log of the training behind it."""
    part, _, rest = piece.partition("/")
    _check_unchanged(plan, paper, paper.experiments if part == "report" else [rest.split("/")[0]])
    if part == "report":
        # The controls' runs are too large to ship, so their list accounts for the work.
        work = _control_files(plan) if rest == "controls/experiments.parquet" else []
        return {"table": plan.results / rest, "made_from": work}
    if rest.endswith("/experiments.parquet"):
        return {"table": plan.results / "experiments" / rest}
    table = plan.results / piece
    return {"table": table, "made_from": [table.with_name("losses.parquet")] * (table.stem == "trajectory")}


def _control_files(plan: Plan) -> list[Path]:
    """Return an output of every job that trains or measures a control."""
    tables = sorted(set().union(*map(plan.tables, plan.members("controls/"))))
    return [Path(file) for table in tables for file in plan.block_files("controls/", table)]


def _check_unchanged(plan: Plan, paper: LoadedConfig, names: Iterable[str]) -> None:
    if plan.settings.scale not in ("paper", "published"):
        raise InputError("only the published scale is published. Pass --config scale=paper.")
    for name in names:
        if plan.config.experiments.get(name) != paper.experiments.get(name) or plan.settings.shards.steps:
            raise InputError(f"{name} cannot be published, since your config changes it.")
