"""Image sets stored as arrays: IDX files, or train.npz and test.npz."""

import gzip
import zlib
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray

from infocurve.data.dataset import Dataset, check_size
from infocurve.data.split import balanced_order
from infocurve.errors import InputError

Part = tuple[NDArray, NDArray]  # images as (examples, height, width[, channels]), and their labels


def read_arrays(files: list[Path]) -> list[Part]:
    """The training and the test part, from files in the order that `sources` lists them."""
    if files[0].suffix == ".npz":
        return [_read_npz(file) for file in files]
    arrays = [_read_idx(file) for file in files]
    return [(arrays[0], arrays[1]), (arrays[2], arrays[3])]


def image_dataset(
    parts: list[Part], train: int | None, test: int | None, channels: int | None, source: str | Path
) -> Dataset:
    """Channels first, classes numbered, in a class-balanced order, cut to at most `train` and `test`."""
    names = np.unique(np.concatenate([labels for _, labels in parts]))
    arrays = []
    for (images, labels), limit in zip(parts, (train, test), strict=True):
        if images.dtype != np.uint8 or images.ndim not in (3, 4) or labels.shape != images.shape[:1]:
            raise InputError(
                f"{source}: images must be uint8, shaped (examples, height, width[, channels]), with one"
                f" label each; got {images.dtype} {images.shape} and labels {labels.shape}."
            )
        if not len(images) or images.shape[1:] != parts[0][0].shape[1:]:
            raise InputError(f"{source}: the training and test parts must both hold images, of one shape.")
        codes = np.searchsorted(names, labels)
        rows = balanced_order(codes)[:limit]
        check_size(len(rows) * images[0].size, source)
        images = images[rows].reshape(len(rows), *images.shape[1:3], -1).transpose(0, 3, 1, 2)
        if images.shape[1] > 4:
            raise InputError(
                f"{source}: channels come last, but these images have {images.shape[1]} of them."
            )
        if channels not in (None, images.shape[1]):
            images = images.mean(axis=1, keepdims=True).round().astype(np.uint8).repeat(channels, axis=1)
        arrays += [np.ascontiguousarray(images), codes[rows]]
    return Dataset(arrays[0], arrays[1], arrays[2], arrays[3], names.astype(str))


def _read_npz(file: Path) -> Part:
    try:
        with np.load(file) as stored:
            return stored["x"], stored["y"].squeeze()
    except (KeyError, ValueError, EOFError, BadZipFile, zlib.error) as error:
        raise InputError(f"{file} must hold the plain arrays x (images) and y (labels): {error}") from error


def _read_idx(file: Path) -> NDArray[np.uint8]:
    try:
        data = gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes()
        shape = np.frombuffer(data, ">u4", count=data[3], offset=4)
        return np.frombuffer(data, np.uint8, offset=4 + shape.nbytes).reshape(shape)
    except (OSError, EOFError, IndexError, ValueError, zlib.error) as error:
        raise InputError(f"{file} is damaged or is not an IDX file ({error}).") from error
