"""What torchvision does for us: fetching the published sets, and opening CIFAR's own format."""

from pathlib import Path

import numpy as np
from torchvision.datasets import CIFAR10, CIFAR100, MNIST

from infocurve.data.images import Part
from infocurve.errors import InputError

_SETS = {"mnist": MNIST, "cifar10": CIFAR10, "cifar100": CIFAR100}


def download(name: str, folder: Path) -> None:
    try:
        _SETS[name](folder, download=True)
    except (OSError, RuntimeError) as error:
        raise InputError(
            f"{name} is not in data_dir, and could not be downloaded ({str(error).splitlines()[0]})."
            f" Put it in DIR, in torchvision's layout or as DIR/{name}/train.npz and test.npz,"
            " and pass --config data_dir=DIR."
        ) from error


def read_cifar(name: str, root: Path) -> list[Part]:
    """CIFAR's files are pickles. torchvision opens them only if their checksums are the published ones."""
    try:
        sets = [_SETS[name](root, train=train) for train in (True, False)]
    except RuntimeError as error:
        raise InputError(f"{name} in {root} is incomplete, or differs from the published files.") from error
    return [(part.data, np.array(part.targets)) for part in sets]
