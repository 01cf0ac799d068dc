"""MNIST, CIFAR-10 and CIFAR-100: fetching them, and reading them."""

from pathlib import Path
from typing import Any

import numpy as np

from infocurve.data.dataset import Dataset
from infocurve.data.images import Part, image_dataset, read_arrays
from infocurve.data.sources import published_files
from infocurve.errors import InputError


def published(
    name: str, files: list[Path], train: int | None, test: int | None, channels: int | None
) -> Dataset:
    if files[0].is_dir():
        files = published_files(name, files[0])
    if files[0].parent.name.startswith("cifar-"):
        parts = read_cifar(name, files[0].parents[1])
    else:
        parts = read_arrays(files)
    return image_dataset(parts, train, test, channels, source=files[0].parent)


def _torchvision_set(name: str) -> Any:
    from torchvision import datasets  # which takes seconds

    return {"mnist": datasets.MNIST, "cifar10": datasets.CIFAR10, "cifar100": datasets.CIFAR100}[name]


def download(name: str, folder: Path) -> None:
    try:
        _torchvision_set(name)(folder, download=True)
    except (OSError, RuntimeError) as error:
        raise InputError(
            f"{name} is not in data_dir, and could not be downloaded ({str(error).splitlines()[0]})."
            f" Put it in DIR, in torchvision's layout or as DIR/{name}/train.npz and test.npz,"
            " and pass --config data_dir=DIR."
        ) from error


def read_cifar(name: str, root: Path) -> list[Part]:
    """CIFAR's files are pickles. torchvision opens them only if their checksums are the published ones."""
    try:
        sets = [_torchvision_set(name)(root, train=train) for train in (True, False)]
    except RuntimeError as error:
        raise InputError(f"{name} in {root} is incomplete, or differs from the published files.") from error
    return [(part.data, np.array(part.targets)) for part in sets]
