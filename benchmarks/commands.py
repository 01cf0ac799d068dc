"""The product's commands, run as from a shell, and what they cost."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import yaml


class Cost(NamedTuple):
    wall_s: float
    cpu_s: float
    peak_mib: float  # of the largest process
    status: int
    printed: str


def infocurve(folder: Path, *arguments: str | Path) -> Cost:
    """A child starts from its parent's peak memory, so call this from a small process."""
    command = [Path(sys.executable).with_name("infocurve"), *arguments]
    with tempfile.TemporaryFile("w+") as printed:
        started = time.perf_counter()
        process = subprocess.Popen(command, cwd=folder, stdout=printed, stderr=printed)
        _, status, usage = os.wait4(process.pid, 0)
        wall, cpu = time.perf_counter() - started, usage.ru_utime + usage.ru_stime
        printed.seek(0)
        return Cost(wall, cpu, usage.ru_maxrss / 1024, os.waitstatus_to_exitcode(status), printed.read())


def workflow(folder: Path, config: dict[str, Any], *arguments: str) -> Cost:
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    cost = infocurve(folder, "run", *arguments, "--cores", "1", "--configfile", "config.yaml")
    if cost.status:
        sys.exit(cost.printed)
    return cost
