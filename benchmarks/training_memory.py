"""`python -m benchmarks.training_memory`: ten times the images must cost training under 20% more memory.

Each size trains LeNet-5 for an epoch on random images, in a fresh process. The figure is the peak of its
private memory (RssAnon), which leaves out the mapped pages that the system may drop at will. Beside it stands
the same process once it holds all the inputs, as a `TensorDataset` would. Linux only.
"""

import sys
import tempfile
import threading
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np

from benchmarks.spectrum_memory import ALLOWED_GROWTH, resident_mib
from infocurve.data.dataset import Dataset, numbered
from infocurve.pipeline.standalone import classifier_block
from infocurve.training.loop.blocks import Runtime

SIZES, SHAPE = (4_000, 40_000), (3, 32, 32)


def measure(data: Path) -> tuple[float, float]:
    import torch

    from infocurve.training.loop.classifiers import train_classifiers

    torch.set_num_threads(1)
    seen, done = [], threading.Event()

    def watch() -> None:
        while not done.wait(0.005):
            seen.append(resident_mib("RssAnon"))

    threading.Thread(target=watch, daemon=True).start()
    training = {"epochs": 1, "log_ratio": 10}
    block = classifier_block("0-0", 0.2, data={"kind": "digits"}, model={"kind": "lenet5"}, training=training)
    logs = [data.with_name(f"{name}.parquet") for name in ("predictions", "losses", "weights", "transitions")]
    train_classifiers(block, data, {file.stem: file for file in logs}, Runtime())
    done.set()
    _held = Dataset.load(data).inputs()
    return max(seen), resident_mib("RssAnon")


def random_images(count: int) -> tuple[np.ndarray, np.ndarray]:
    return np.random.default_rng(count).integers(256, size=(count, *SHAPE), dtype=np.uint8), np.arange(
        count
    ) % 10


def main() -> None:
    peaks = []
    for size in SIZES:
        with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1, get_context("spawn")) as fresh:
            data = Path(folder, "data.npz")
            Dataset(*random_images(size), *random_images(size // 10), numbered(10)).save(data)
            peak, holding = fresh.submit(measure, data).result()
        print(f"{size:6,} images: {peak:.0f} MiB at the peak; {holding:.0f} when they are all held")
        peaks.append(peak)
    growth = peaks[1] / peaks[0] - 1
    print(f"private memory grew by {growth:.1%}")
    sys.exit(growth >= ALLOWED_GROWTH)


if __name__ == "__main__":
    main()
