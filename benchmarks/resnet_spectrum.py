"""`python -m benchmarks.resnet_spectrum DATA_DIR`: ResNet-18's top five eigenvalues, from ten seeds.

They must agree with curvlinops, and with each other, to 1e-3. DATA_DIR holds `cifar10/train.npz`, with uint8
images `x` and labels `y`. This takes six minutes and several GiB, so it isn't among the tests.
"""

import sys
import time
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torchvision.models import resnet18

from benchmarks.spectrum_peers import curvlinops_operator, lanczos
from infocurve.curvature import spectrum

EXAMPLES, STEPS, SEEDS, ALLOWED = 8, 50, 10, 1e-3


def main(folder: Path) -> None:
    torch.manual_seed(0)
    with np.load(folder / "cifar10/train.npz") as archive:
        images, labels = (torch.tensor(archive[name][: 32 * STEPS]) for name in "xy")
    images = (images.permute(0, 3, 1, 2).contiguous() / 255 - 0.5) / 0.25
    model, loss_fn = resnet18(num_classes=10), nn.CrossEntropyLoss()
    optimiser = torch.optim.SGD(model.parameters(), lr=0.002, momentum=0.9)
    for inputs, targets in zip(images.split(32), labels.split(32), strict=True):
        loss_fn(model(inputs), targets).backward()
        optimiser.step()
        optimiser.zero_grad()

    data, found = (images[:EXAMPLES], labels[:EXAMPLES]), []
    for seed in range(SEEDS):
        started = time.process_time()
        found.append(spectrum(model, loss_fn, data, seed=seed, check=not seed).values.numpy())
        print(f"seed {seed}: {found[-1]} in {time.process_time() - started:.0f} s", flush=True)
    started = time.process_time()
    (expected,), _ = lanczos([curvlinops_operator(model.eval(), loss_fn, data)], tolerance=1e-4, basis=12)
    print(f"curvlinops: {expected} in {time.process_time() - started:.0f} s")
    distance, spread = np.abs(found / expected - 1).max(), (np.ptp(found, axis=0) / expected).max()
    print(f"largest relative difference: {distance:.1e} from curvlinops, {spread:.1e} between seeds")
    sys.exit(not max(distance, spread) < ALLOWED)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
