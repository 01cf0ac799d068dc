"""How large a data set is, also before it has been made."""

import math
import zipfile
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Self

import numpy as np

from infocurve.data.archives import FEW_VALUES
from infocurve.data.dataset import Dataset
from infocurve.data.kinds import Source, Table


@dataclass(frozen=True)
class Extent:
    """A data set's numbers of training and test examples, their shape, and its number of classes."""

    train: int
    test: int
    shape: tuple[int, ...]  # of one input
    classes: int

    @classmethod
    def of(cls, dataset: Dataset) -> Self:
        """Return the extent of a data set that is at hand."""
        return cls(len(dataset.y_train), len(dataset.y_test), dataset.x_train.shape[1:], dataset.outputs)

    @property
    def values(self) -> int:
        """How many numbers one input has."""
        return math.prod(self.shape)

    @property
    def images(self) -> bool:
        """Whether an input has channels, a height and a width."""
        return len(self.shape) == 3

    @property
    def are_streamed_images(self) -> bool:
        """Whether they are too many for a CPU job to hold standardised."""
        return self.images and self.train * self.values > FEW_VALUES


_KNOWN = {
    "spirals": Extent(50_000, 2_000, (2,), 3),
    "digits": Extent(4_000, 1_000, (1, 28, 28), 10),
    "mnist": Extent(60_000, 10_000, (1, 28, 28), 10),
    "cifar10": Extent(50_000, 10_000, (3, 32, 32), 10),
    "cifar100": Extent(50_000, 10_000, (3, 32, 32), 100),
}


def extent_of(data: Source, files: list[Path], made: Path) -> Extent:
    """Return that of the data set's file, if it has been `made`. Until then, a guess from its sources."""
    with suppress(OSError, KeyError, zipfile.BadZipFile):
        shapes = _array_shapes(made, made.stat().st_mtime_ns)
        return Extent(
            shapes["y_train"][0], shapes["y_test"][0], shapes["x_train"][1:], shapes["class_names"][0] or 1
        )
    settings = data.model_dump()
    whole = _KNOWN.get(settings["kind"]) or _guess(data, files, settings.get("size"))
    train, test = settings.get("train") or whole.train, settings.get("test") or whole.test
    return Extent(train, test, whole.shape, settings.get("classes", whole.classes))


def _guess(data: Source, files: list[Path], size: int | None) -> Extent:
    if isinstance(data, Table):
        rows, shape = _table_shape(data.path)
    else:
        shape, stored = (3, size, size) if size else (512,), _bytes(tuple(files))
        rows = len(files) if len(files) > 4 else stored // math.prod(shape)
    return Extent(max(round(0.8 * rows), 1), max(round(0.2 * rows), 1), shape, 10)


@cache
def _bytes(files: tuple[Path, ...]) -> int:
    return sum(file.stat().st_size for file in files[:4] if file.is_file())


@cache
def _table_shape(path: Path) -> tuple[int, tuple[int, ...]]:
    """From its first lines, if it is text. A number takes about six bytes in any format."""
    with path.open("rb") as file:
        first = list(islice(file, 100))
    row = max(sum(map(len, first)) / max(len(first), 1), 6)
    return round(path.stat().st_size / row), (math.ceil(row / 6),)


@cache
def _array_shapes(path: Path, version: int) -> dict[str, tuple[int, ...]]:
    shapes = {}
    with zipfile.ZipFile(path) as archive:
        for name in archive.namelist():
            with archive.open(name) as array:
                np.lib.format.read_magic(array)
                shapes[name.removesuffix(".npy")] = np.lib.format.read_array_header_1_0(array)[0]
    return shapes
