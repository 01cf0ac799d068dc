"""This machine's GPUs: whether a run can use them, and a job's turn on one. Nothing here imports torch."""

import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from itertools import product, takewhile
from pathlib import Path
from typing import Literal, NamedTuple

import psutil

from infocurve import InputError
from infocurve.storage.digests import digest
from infocurve.storage.locks import locked

_PROBE = "from infocurve.devices.choice import gpu_fault; print('fault:', gpu_fault())"
_PROBE_SECONDS = 300


class LocalDevice(NamedTuple):
    device: Literal["cpu", "cuda"]
    reason: str = ""  # why a GPU that is there goes unused, with the cure


def local_device(wanted: str) -> LocalDevice:
    """Return what a run on this machine will compute on, for the config's `device`.

    Under `auto`, a GPU that PyTorch cannot use gives the CPU and a reason. Under `cuda` it is an error.
    """
    if wanted == "cpu" or (wanted == "auto" and not visible_gpus()):
        return LocalDevice("cpu")
    if not (fault := _probed_fault()):
        return LocalDevice("cuda")
    if wanted == "cuda":
        raise InputError(f"device is cuda, but {fault}")
    return LocalDevice("cpu", fault)


@cache
def _probed_fault() -> str:
    """Try the GPU in another process: CUDA does not survive a fork, and a bad driver can hang or crash."""
    command = [sys.executable, "-P", "-c", _PROBE]
    try:
        probe = subprocess.run(command, capture_output=True, text=True, timeout=_PROBE_SECONDS)
    except subprocess.TimeoutExpired:
        return f"the GPU gave no answer in {_PROBE_SECONDS} s. Try nvidia-smi."
    if said := re.search(r"^fault: (.*)", probe.stdout, re.MULTILINE):
        return said[1]
    cause = probe.stderr.strip().rpartition("\n")[2] or f"exit status {probe.returncode}"
    return f"PyTorch crashed on the GPU ({cause}). Try nvidia-smi."


def visible_gpus() -> list[str]:
    """Return the GPUs as CUDA_VISIBLE_DEVICES names them, whether or not PyTorch can use them."""
    if (named := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        names = (name.strip() for name in named.split(","))
        return list(takewhile(lambda name: name.isdigit() or name.startswith(("GPU-", "MIG-")), names))
    try:
        listed = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, timeout=60).stdout
    except (OSError, subprocess.TimeoutExpired):
        return []
    return re.findall(r"^GPU (\d+):", listed, re.MULTILINE)


@contextmanager
def turn_on_a_gpu(jobs_per_gpu: int) -> Iterator[None]:
    """Wait for a free place, on an idle GPU if there is one, and hide the other GPUs from this process.

    A place is a lock on a file, so it is freed however the job ends, and one user's runs share the places.
    """
    if not (gpus := visible_gpus()):
        yield
        return
    # Each SLURM allocation numbers its own GPUs from 0.
    owner = digest([psutil.Process().username(), os.environ.get("SLURM_JOB_ID", "")])[:16]
    folder = Path(tempfile.gettempdir(), f"infocurve-gpus-{owner}")
    folder.mkdir(exist_ok=True)
    while True:
        for place, gpu in product(range(jobs_per_gpu), gpus):
            with ExitStack() as held:
                try:
                    held.enter_context(locked(folder / f"{gpu.replace('/', '-')}.{place}", wait=False))
                except TimeoutError:
                    continue
                os.environ["CUDA_VISIBLE_DEVICES"] = gpu
                yield
                return
        time.sleep(0.2)
