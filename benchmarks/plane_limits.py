"""Time and peak memory of `infocurve plane`, from the shell: `python -m benchmarks.plane_limits`."""

import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.plane_logs import write_log

# Runs, steps, examples and classes.
LOGS = {
    "small": (1, 30, 1_000, 10),
    "10 million rows": (10, 100, 10_000, 10),
    "100 million rows": (100, 100, 10_000, 10),
    "1,000 classes, 200 steps": (1, 200, 50_000, 1_000),
    "too many classes (refused)": (1, 20, 500_000, 10**9),
}


def measure(log: Path) -> str:
    command = [Path(sys.executable).with_name("infocurve"), "plane", log, "--out", log.parent]
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    wall, cpu = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
    return f"{wall:8.1f} {cpu:8.1f} {usage.ru_maxrss / 1024:9.0f} {os.waitstatus_to_exitcode(status):5}"


def main() -> None:
    print(f"{'log':28} {'wall s':>8} {'CPU s':>8} {'peak MiB':>9} {'exit':>5}")
    # A child starts with its parent's peak memory, so another process writes the logs.
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1) as writer:
        log = Path(folder) / "log.parquet"
        for name, size in LOGS.items():
            writer.submit(write_log, log, *size).result()
            print(f"{name:28} {measure(log)}", flush=True)


if __name__ == "__main__":
    main()
