import json
import subprocess
import sys
from pathlib import Path

import duckdb
import pandas as pd
import pyarrow.parquet as pq
import pytest
from PIL import Image

pytestmark = pytest.mark.dag

FIGURES = [*(f"plane_fig{n}" for n in range(1, 9)), *(f"curvature_fig{n}" for n in range(1, 4))]


@pytest.mark.parametrize("figure", FIGURES)
def test_each_figure_is_drawn_with_its_table(finished, figure):
    stem = finished.results / "figures" / figure
    with Image.open(stem.with_suffix(".png")) as picture:
        assert picture.convert("L").getextrema()[0] < 100
    assert stem.with_suffix(".pdf").read_bytes().startswith(b"%PDF")
    assert len(pd.read_parquet(stem.with_suffix(".parquet")))


def test_a_drawn_point_is_the_mean_over_the_runs_logs(finished):
    log = pd.read_parquet(finished.results / "runs/spirals_wide_200/0.1/0-2/predictions.parquet")
    errors = (log["y_true"] != log["y_pred"]).groupby(log["step"]).mean()
    drawn = pd.read_parquet(finished.results / "figures/plane_fig5.parquet")
    drawn = drawn.query("experiment == 'spirals_wide_200' and across == 'error' and kind == 'measured'")
    assert drawn["error"].tolist() == pytest.approx(errors.tolist())


def test_a_stand_in_says_so(finished):
    caveat = pd.read_parquet(finished.results / "figures/plane_fig8.parquet")["caveat"].iloc[0]
    assert "stand-in" in caveat
    assert "7 of 40 layers" in caveat


def test_every_table_opens_anywhere_and_carries_its_provenance(finished):
    for path in finished.results.rglob("*.parquet"):
        provenance = json.loads(pq.read_metadata(path).metadata[b"infocurve"])
        assert provenance["format_version"] == 1
        assert provenance["parameters"]["code"], path
        assert len(duckdb.read_parquet(str(path))) == len(pd.read_parquet(path))


def test_every_claim_has_a_verdict(finished):
    claims = pd.read_parquet(finished.results / "claims.parquet")
    assert {*(f"P{n}" for n in range(1, 13)), *(f"C{n}" for n in range(1, 7))} <= set(claims["claim"])
    assert "data:image/png" in (finished.results / "report.html").read_text()


def test_the_wheel_runs_anywhere_and_gives_the_same_numbers(finished, new_checkout, tmp_path):
    pip = [sys.executable, "-m", "pip", "--quiet"]
    offline = ["--no-deps", "--no-index", "--no-build-isolation"]
    subprocess.run([*pip, "wheel", *offline, "--wheel-dir", tmp_path, Path(__file__).parents[2]], check=True)
    subprocess.run(
        [*pip, "install", *offline, "--target", tmp_path / "site", *tmp_path.glob("*.whl")], check=True
    )

    installed, empty = new_checkout(PYTHONPATH=str(tmp_path / "site")), tmp_path / "empty"
    empty.mkdir()
    installed.results = empty / "results/test"
    log = installed.results / "runs/spirals_tanh/0/0-2/predictions.parquet"
    for arguments in (
        ["run", "all_figures", "--config", "scale=test", "device=cpu"],
        ["plane", log, "--out", "."],
        ["init"],
    ):
        command = [tmp_path / "site/bin/infocurve", *arguments]
        done = subprocess.run(command, cwd=empty, env=installed.environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr[-3000:]
        assert arguments[0] != "run" or "site/infocurve/_workflow" in done.stderr
    assert (empty / "plane.png").exists()
    assert (empty / "slurm/config.yaml").exists()
    for pattern in "plane/*.parquet", "curvature/*.parquet", "figures/*.parquet", "tables/*.parquet":
        installed.assert_same_numbers(finished, pattern)


def test_a_mistake_in_the_config_stops_everything_with_one_line(new_checkout):
    checkout = new_checkout()
    printed = checkout.run(experiments={"spirals_tanh": {"noise": [1.5]}}, fails=True)
    assert "error: config key experiments.spirals_tanh.noise" in printed
    assert "Traceback" not in printed
    assert not checkout.results.exists()


def test_planning_imports_no_torch(new_checkout):
    printed = new_checkout(PYTHONPROFILEIMPORTTIME="1").run("report", "--dry-run", "--quiet", "all")
    assert "infocurve.pipeline.specs" in printed
    assert " torch\n" not in printed
