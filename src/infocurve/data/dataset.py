"""A labelled data set, as every source delivers it and as training reads it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray

from infocurve.errors import InputError
from infocurve.storage.atomic import atomic

FORMAT_VERSION = 1
MAX_VALUES = 2**31  # 8 GiB of float32, on the training device
MAX_CLASSES = 2_000


@dataclass(frozen=True)
class Dataset:
    x_train: NDArray  # float32 features, or uint8 images as (examples, channels, height, width)
    y_train: NDArray  # clean labels, from 0
    x_test: NDArray
    y_test: NDArray
    class_names: NDArray

    def __post_init__(self) -> None:
        if not 2 <= self.classes <= MAX_CLASSES:
            raise InputError(f"a data set needs 2 to {MAX_CLASSES:,} classes; this has {self.classes:,}.")

    @property
    def classes(self) -> int:
        return len(self.class_names)

    def inputs(self) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """Training and test inputs for a model. Images are standardised by the training set's channels."""
        train, test = self.x_train.astype(np.float32), self.x_test.astype(np.float32)
        if self.x_train.dtype == np.uint8:
            for channel in range(train.shape[1]):
                levels = np.arange(256), np.bincount(self.x_train[:, channel].ravel(), minlength=256)
                mean = np.average(levels[0], weights=levels[1])
                deviation = np.sqrt(np.average((levels[0] - mean) ** 2, weights=levels[1])) or 1.0
                for images in train, test:
                    images[:, channel] -= np.float32(mean)
                    images[:, channel] /= np.float32(deviation)
        return train, test

    def save(self, path: str | Path) -> None:
        with atomic(path) as scratch:
            np.savez(scratch, format_version=FORMAT_VERSION, **vars(self))

    @classmethod
    def load(cls, path: str | Path) -> Self:
        try:
            with np.load(path) as stored:
                return cls(**{name: stored[name] for name in stored if name != "format_version"})
        except (BadZipFile, EOFError, ValueError) as error:
            raise InputError(f"{path} is damaged ({error}). Delete it, and run again.") from error


def numbered(classes: int) -> NDArray[np.str_]:
    return np.arange(classes).astype(str)


def check_size(values: int, source: str | Path) -> None:
    if values > MAX_VALUES:
        raise InputError(f"{source} holds {values:,} input values; the limit is {MAX_VALUES:,}.")
