"""`python -m benchmarks.scaling`: ten times the seeds or the steps must cost at most twelve times the time.

Each size goes from an empty folder to its aggregated tables, with all its seeds in one block. The time is
that of the jobs, without Snakemake's own, which would flatter the ratio.
"""

import sys
import tempfile
from pathlib import Path
from typing import Any

from benchmarks.commands import workflow
from benchmarks.jobs import job_costs

ALLOWED = 12
# A template's table; its seeds; and the key that sets the number of steps, with its value.
SIZES = {
    "spirals": ("plane/trajectories", 100, "epochs", 20),
    "student": ("curvature/eigenvalues", 23, "steps", 1500),
}


def cost(experiment: dict[str, Any], table: str) -> tuple[float, int]:
    config = {"seeds_per_job": experiment["runs"], "experiments": {"e": experiment}}
    with tempfile.TemporaryDirectory() as folder:
        workflow(Path(folder), config, f"results/quick/experiments/e/{table}.parquet")
        jobs = job_costs(Path(folder, "results/quick/logs"))
    return jobs["cpu_s"].sum(), jobs["peak_mib"].max()


def main() -> None:
    ratios = []
    for template, (table, runs, key, length) in SIZES.items():
        times = []
        for seeds, steps in (runs, length), (10 * runs, length), (runs, 10 * length):
            seconds, peak = cost({"extends": template, "runs": seeds, "training": {key: steps}}, table)
            times.append(seconds)
            ratios.append(seconds / times[0])
            size = f"{template}, {seeds} seeds, {steps} {key}"
            print(f"{size:36} {seconds:6.1f} s of CPU ({ratios[-1]:4.1f}×) {peak:5} MiB", flush=True)
    sys.exit(bool(max(ratios) > ALLOWED))


if __name__ == "__main__":
    main()
