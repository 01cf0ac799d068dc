"""MNIST, CIFAR-10 and CIFAR-100: fetching them, and reading them. torchvision knows their addresses."""

import hashlib
import tempfile
from http.client import HTTPException
from pathlib import Path
from typing import Any
from urllib.request import urlopen

import numpy as np
from tqdm import tqdm

from infocurve.data.dataset import Dataset
from infocurve.data.images import Part, image_dataset, read_arrays
from infocurve.data.sources import published_files
from infocurve.data.split import Selection
from infocurve.errors import InputError
from infocurve.storage.atomic import atomic

TIMEOUT_SECONDS = 60  # of silence


def published(
    name: str,
    files: list[Path],
    train: int | None,
    test: int | None,
    channels: int | None,
    holdout: float | None = None,
) -> Dataset:
    if files[0].is_dir() and not (files := published_files(name, folder := files[0])):
        raise InputError(f"{folder} does not hold {name}. Delete it, and it is downloaded again.")
    if files[0].name.endswith(".tar.gz"):
        parts = _read_cifar_archive(name, files[0])
    elif files[0].parent.name.startswith("cifar-"):
        parts = _read_cifar(name, files[0].parents[1])
    else:
        parts = read_arrays(files)
    return image_dataset(parts, Selection(train, test, holdout), channels, source=files[0].parent)


def _torchvision_set(name: str) -> Any:
    from torchvision import datasets  # which takes seconds

    return {"mnist": datasets.MNIST, "cifar10": datasets.CIFAR10, "cifar100": datasets.CIFAR100}[name]


def _read_cifar(name: str, root: Path) -> list[Part]:
    """CIFAR's files are pickles. torchvision opens them only if their checksums are the published ones."""
    try:
        sets = [_torchvision_set(name)(root, train=train) for train in (True, False)]
    except RuntimeError as error:
        raise InputError(f"{name} in {root} is incomplete, or differs from the published files.") from error
    return [(part.data, np.array(part.targets)) for part in sets]


def _read_cifar_archive(name: str, archive: Path) -> list[Part]:
    from torchvision.datasets.utils import check_md5, extract_archive

    if not check_md5(archive, _torchvision_set(name).tgz_md5):
        raise InputError(f"{archive} is incomplete, or differs from the published file. Download it again.")
    with tempfile.TemporaryDirectory() as folder:
        extract_archive(archive, folder)
        return _read_cifar(name, Path(folder))


def download(name: str, folder: Path) -> None:
    known = _torchvision_set(name)
    if name == "mnist":
        files = {file: ([mirror + file for mirror in known.mirrors], md5) for file, md5 in known.resources}
    else:
        files = {known.filename: ([known.url], known.tgz_md5)}
    for file, (addresses, md5) in files.items():
        faults = []
        for address in addresses:
            try:
                _fetch(address, folder / file, md5)
                break
            except (OSError, HTTPException, _Unusable) as error:
                faults.append(f"{address}: {error}")
        else:
            raise InputError(
                f"{name} is not in data_dir, and could not be downloaded ({'; '.join(faults)})."
                f" Put {', '.join(files)} in a folder, and pass --config data_dir=FOLDER."
            )


class _Unusable(Exception):
    """Unlike an OSError, it is not taken for a failure to write."""


def _fetch(address: str, path: Path, md5: str) -> None:
    digest = hashlib.md5(usedforsecurity=False)
    with (
        urlopen(address, timeout=TIMEOUT_SECONDS) as response,
        atomic(path) as scratch,
        scratch.open("wb") as file,
        tqdm(desc=path.name, total=response.length, unit="B", unit_scale=True, mininterval=1) as bar,
    ):
        while chunk := _next_chunk(response):
            digest.update(chunk)
            bar.update(file.write(chunk))
        if digest.hexdigest() != md5:
            raise _Unusable("its checksum is not the published one")


def _next_chunk(response: Any) -> bytes:
    try:
        return bytes(response.read1(2**20))
    except OSError as error:
        raise _Unusable(error) from error
