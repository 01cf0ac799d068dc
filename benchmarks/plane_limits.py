"""Time and peak memory of `infocurve plane`, from the shell: `python -m benchmarks.plane_limits`."""

import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.commands import infocurve
from benchmarks.plane_logs import write_log

# Runs, steps, examples and classes.
LOGS = {
    "small": (1, 30, 1_000, 10),
    "10 million rows": (10, 100, 10_000, 10),
    "100 million rows": (100, 100, 10_000, 10),
    "1,000 classes, 200 steps": (1, 200, 50_000, 1_000),
    "too many classes (refused)": (1, 20, 500_000, 10**9),
}


def main() -> None:
    print(f"{'log':28} {'wall s':>8} {'CPU s':>8} {'peak MiB':>9} {'exit':>5}")
    # Another process writes the logs, to keep this one small.
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1) as writer:
        log = Path(folder) / "log.parquet"
        for name, size in LOGS.items():
            writer.submit(write_log, log, *size).result()
            wall, cpu, peak, status, _ = infocurve(log.parent, "plane", log, "--out", log.parent)
            print(f"{name:28} {wall:8.1f} {cpu:8.1f} {peak:9.0f} {status:5}", flush=True)


if __name__ == "__main__":
    main()
