"""Ten times the seeds, the steps and the planned jobs: how do time and peak memory grow?"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import yaml

from benchmarks.jobs import job_costs
from infocurve.pipeline.location import workflow_folder

COMMAND = [sys.executable, "-m", "snakemake", "--snakefile", workflow_folder() / "Snakefile", "--cores", "1"]


def snakemake(folder: str, config: dict, *arguments: str) -> tuple[float, str]:
    """The CPU seconds of one call, and what it printed."""
    Path(folder, "config.yaml").write_text(yaml.safe_dump(config))
    before = os.times()
    done = subprocess.run(
        [*COMMAND, *arguments, "--configfile", "config.yaml"],
        cwd=folder,
        check=True,
        capture_output=True,
        text=True,
    )
    after = os.times()
    return sum(after[2:4]) - sum(before[2:4]), done.stdout + done.stderr


def training(runs: int, epochs: int) -> None:
    experiment = {"extends": "spirals", "runs": runs, "training": {"epochs": epochs}}
    with tempfile.TemporaryDirectory() as folder:
        snakemake(
            folder,
            {"experiments": {"e": experiment}},
            "results/quick/experiments/e/plane/trajectories.parquet",
        )
        jobs = job_costs(Path(folder, "results/quick/logs"))
    seconds, peak = jobs["cpu_s"].sum(), jobs["peak_mib"].max()
    print(f"{runs:4} seeds, {epochs:3} epochs: {seconds:6.1f} s of CPU, {peak:5} MiB")


def planning(factor: int) -> None:
    runs = {"spirals": 100, "mnist": 100, "student": 23}
    templates = {name: {"runs": count * factor} for name, count in runs.items()}
    with tempfile.TemporaryDirectory() as folder:
        config = {"scale": "paper", "seeds_per_job": 1, "templates": templates}
        seconds, printed = snakemake(folder, config, "--dry-run", "--quiet", "rules")
    jobs = int(next(line for line in printed.splitlines() if line.startswith("total")).split()[1])
    print(f"planning {jobs:6} jobs: {seconds:6.1f} s of CPU, {1000 * seconds / jobs:.1f} ms a job")


if __name__ == "__main__":
    for size in (20, 10), (200, 10), (20, 100):
        training(*size)
    for times in 1, 10:
        planning(times)
