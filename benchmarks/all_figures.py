"""`snakemake --cores 8 all_figures` at scale `quick`, from nothing, beside the first release.

Each side runs once, in a fresh copy of its code, so both compile their loops. The clock is the wall's.
"""

import io
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.harness import Case

ROOT, RELEASE = Path(__file__).parents[1], "13e4c13"
PARTS = ["config", "envs", "profiles", "rules", "src", "workflow"]


def run(folder: Path) -> pd.DataFrame:
    command = [sys.executable, "-m", "snakemake", "--cores", "8", "all_figures"]
    environment = os.environ | {"PYTHONPATH": str(folder / "src"), "SNAKEMAKE_OUTPUT_CACHE": ""}
    before = os.times()
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr[-3000:])
    print(f"{folder.name}: {sum(os.times()[2:4]) - sum(before[2:4]):.0f} s of CPU", flush=True)
    return pd.read_parquet(folder / "results/quick/plane/trajectories.parquet")


def agree(ours: pd.DataFrame, theirs: pd.DataFrame) -> None:
    """No experiment has shrunk, and the spirals' numbers are the same. LeNet-5's sums round differently."""
    both = theirs.merge(ours, "left", ["experiment", "noise", "run", "step"], suffixes=("", "_ours"))
    assert both["error_ours"].notna().all()
    spirals = both[both["experiment"].str.startswith("spirals")]
    np.testing.assert_array_equal(spirals["error"], spirals["error_ours"])


def cases() -> Iterator[Case]:
    with tempfile.TemporaryDirectory() as scratch:
        ours, release = Path(scratch, "ours"), Path(scratch, "release")
        for part in PARTS:
            shutil.copytree(ROOT / part, ours / part, ignore=shutil.ignore_patterns("__pycache__"))
        shutil.copy(ROOT / "Snakefile", ours)
        archive = subprocess.check_output(["git", "archive", RELEASE], cwd=ROOT)
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(release, filter="data")
        peers = {f"the release, {RELEASE}": partial(run, release)}
        yield Case("all_figures", partial(run, ours), peers, agree, repeats=1, clock=time.perf_counter)
