"""MNIST, CIFAR-10 and CIFAR-100, from the files that `sources` found or `download` fetched."""

from pathlib import Path

from infocurve.data.dataset import Dataset
from infocurve.data.images import image_dataset, read_arrays
from infocurve.data.sources import published_files


def published(
    name: str, files: list[Path], train: int | None, test: int | None, channels: int | None
) -> Dataset:
    if files[0].is_dir():
        files = published_files(name, files[0])
    if files[0].parent.name.startswith("cifar-"):
        from infocurve.data.download import read_cifar  # torchvision takes seconds to import

        parts = read_cifar(name, files[0].parents[1])
    else:
        parts = read_arrays(files)
    return image_dataset(parts, train, test, channels, source=files[0].parent)
