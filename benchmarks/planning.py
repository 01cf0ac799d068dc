"""`python -m benchmarks.planning`: dry runs of scale `paper`, a seed to a job, and of 10× the seeds."""

import re
import tempfile
from pathlib import Path

from benchmarks.commands import workflow

RUNS = {"spirals": 100, "mnist": 100, "student": 23}


def main() -> None:
    for factor in 1, 10:
        templates = {name: {"runs": count * factor} for name, count in RUNS.items()}
        config = {"scale": "paper", "seeds_per_job": 1, "templates": templates}
        with tempfile.TemporaryDirectory() as folder:
            cost = workflow(Path(folder), config, "all_figures", "--dry-run", "--quiet", "rules")
        jobs = int(re.findall(r"^total +(\d+)", cost.printed, re.MULTILINE)[0])
        print(
            f"{jobs:6} jobs: {cost.cpu_s:6.1f} s of CPU, {1000 * cost.cpu_s / jobs:.1f} ms a job", flush=True
        )


if __name__ == "__main__":
    main()
