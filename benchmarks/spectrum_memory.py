"""`python -m benchmarks.spectrum_memory`: ten times the data must cost `spectrum` under 20% more memory.

Each size runs in a fresh process, with LeNet-5 on random images. The figure is the rise in resident memory
during the call, so that neither the libraries nor the images themselves dilute it. Linux only.
"""

import re
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

SIZES, BATCH, ALLOWED_GROWTH = (200, 2000), 100, 0.2


def resident_mib(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())[0]) / 1024


def measure(examples: int) -> tuple[float, float]:
    """The process's peak during the call, and how much of it the call added."""
    import torch
    from torch.utils.data import DataLoader, TensorDataset

    from infocurve.curvature import spectrum
    from infocurve.models.convolutional import lenet5

    torch.set_num_threads(1)
    torch.manual_seed(0)
    data = TensorDataset(torch.rand(examples, 1, 28, 28), torch.randint(10, (examples,)))
    before = resident_mib("VmRSS")
    spectrum(lenet5(), torch.nn.CrossEntropyLoss(), DataLoader(data, BATCH, shuffle=True), k=1)
    return resident_mib("VmHWM"), resident_mib("VmHWM") - before


def main() -> None:
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        results = list(pool.map(measure, SIZES))
    for examples, (peak, added) in zip(SIZES, results, strict=True):
        print(f"{examples:5} examples: peak {peak:.0f} MiB, of which the call added {added:.0f}")
    growth = results[1][1] / results[0][1] - 1
    print(f"the call's own memory grew by {growth:.1%}")
    sys.exit(growth >= ALLOWED_GROWTH)


if __name__ == "__main__":
    main()
