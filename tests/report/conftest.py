"""A report's inputs, made up: verdicts of every kind, and text that looks like markup."""

from dataclasses import replace

import pandas as pd
import pytest
from matplotlib.figure import Figure

from infocurve.report.write import CAPTIONS, TABLES, write_report
from infocurve.storage.parquet import write_table
from infocurve.studies.bootstrap import Estimate
from infocurve.studies.catalogue import CLAIMS
from infocurve.studies.judging import claims_table
from infocurve.studies.results import Runs
from infocurve.studies.stopping.comparison import COLUMNS
from infocurve.studies.verdicts import Control, Finding, below

AWKWARD = "<script>alert('猫')</script> | $x_1$"


def check(_, family):
    """Fails on two experiments, and has no runs of a third."""
    value = 0.75 if family in ("teacher_many", "spirals_glorot") else 0.25
    estimate = Estimate() if family == "spirals_l1" else Estimate(value, value - 0.1, value + 0.1, runs=20)
    on = Runs({"experiment": family, "caveat": AWKWARD * (family == "mnist_tanh")})
    yield Finding("Height", on, estimate, below(0.5), Control("minus the floor", value + 1, 1))
    yield Finding("Width", on, estimate, decisive=False)


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    condition = {"task": "noisy digits", "noise": 0.2, "train_size": 500, "runs": 8, "error": 0.1}
    stopping = [
        {"method": "best step", "value": 0},
        {"method": "rule", "factor": 1, "value": 0.05, "low": 0.04, "high": 0.06, "never_fired": 2},
        {"method": "no stopping", "value": 0.8, "low": 0.7, "high": 0.9, "verdict": "rule better"},
    ]
    tables = {
        "claims": claims_table(None, [replace(claim, check=check) for claim in CLAIMS]),
        "stopping": pd.DataFrame([condition | row for row in stopping], columns=COLUMNS),
        "attrition": pd.DataFrame({"study": ["plane"], "case": ["spirals_tanh"], "discarded": [7]}),
        "experiments": pd.DataFrame({"family": ["mnist_tanh"], "caveat": [AWKWARD]}),
        **{name: pd.DataFrame({AWKWARD: [AWKWARD]}) for name in TABLES},
    }
    for name, table in tables.items():
        write_table(table, folder / f"{name}.parquet")
    for name in CAPTIONS:
        Figure(figsize=(1, 1)).savefig(folder / f"{name}.png")
    config = {"scale": "quick", "data_dir": AWKWARD}
    write_report(config, sorted(folder.iterdir()), folder / "report.html", folder / "claims.md")
    return folder
