"""`python -m benchmarks.jobs results/quick/logs`: where a run's time and memory went, from its jobs' logs."""

import re
import sys
from pathlib import Path

import pandas as pd

FINISHED = re.compile(
    r"Finished in (?P<wall_s>\S+) s, with (?P<cpu_s>\S+) s of CPU and (?P<peak_mib>\d+) MiB"
)


def job_costs(logs: Path) -> pd.DataFrame:
    rows = []
    for log in logs.rglob("*.log"):
        if found := FINISHED.search(log.read_text()):
            parts = log.relative_to(logs).with_suffix("").parts
            rows.append(
                {
                    "job": "/".join(parts[:2] if parts[0].startswith("train") else parts[:1]),
                    **found.groupdict(),
                }
            )
    return pd.DataFrame(rows).astype({"wall_s": float, "cpu_s": float, "peak_mib": int})


if __name__ == "__main__":
    jobs = job_costs(Path(sys.argv[1]))
    costs = jobs.groupby("job").agg(
        jobs=("job", "size"), cpu_s=("cpu_s", "sum"), peak_mib=("peak_mib", "max")
    )
    print(costs.sort_values("cpu_s", ascending=False).to_string())
    print(f"{len(jobs)} jobs, {jobs['cpu_s'].sum():.0f} s of CPU, {jobs['peak_mib'].max()} MiB at most")
