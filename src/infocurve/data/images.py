"""Image sets: IDX files, train.npz and test.npz, or pictures in a folder per class."""

import gzip
import zlib
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from infocurve.data.dataset import Dataset, check_size
from infocurve.data.sources import PICTURES
from infocurve.data.split import balanced_order, split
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


def own_images(
    path: Path,
    files: list[Path],
    size: int,
    channels: int | None,
    test_share: float,
    train: int | None,
    test: int | None,
) -> Dataset:
    if files[0].suffix.lower() in PICTURES:
        parts = _read_pictures(path, files, size, test_share)
    else:
        parts = read_arrays(files)
    return image_dataset(parts, train, test, channels, source=path)


def _read_pictures(root: Path, files: list[Path], size: int, test_share: float) -> list[Part]:
    """`root/<class>/…`, split here; or `root/train/<class>/…` beside `root/test/<class>/…`."""
    check_size(len(files) * 3 * size**2, root)
    folders = [file.relative_to(root).parts[:-1] for file in files]
    tops = np.array([folder[0].lower() if folder else "" for folder in folders])
    already_split = _is_split(root, folders)
    for file, folder in zip(files, folders, strict=True):
        if len(folder) <= already_split:
            raise InputError(f"{file} is in no class's folder.")
    labels = np.array([folder[already_split] for folder in folders])
    images = np.stack([_read_picture(file, size) for file in files])
    if already_split:
        training = np.char.startswith(tops, "train")
        return [(images[rows], labels[rows]) for rows in (training, ~training)]
    codes = np.unique(labels, return_inverse=True)[1]
    return [(images[rows], labels[rows]) for rows in split(codes, test_share)]


def _is_split(root: Path, folders: list[tuple[str, ...]]) -> bool:
    """Whether the top folders are a training and a held-out part, rather than classes."""
    nested = {folder[:2] for folder in folders if len(folder) > 1}
    if len({inner for _, inner in nested}) == len(nested):
        return False
    tops = sorted(
        {folder[0].lower() for folder in folders if folder}, key=lambda top: not top.startswith("train")
    )
    if len(tops) == 2 and tops[0].startswith("train") and tops[1].startswith(("test", "val")):
        return True
    raise InputError(
        f"{root}'s folders ({', '.join(tops)}) share subfolders, so they don't look like classes. Use"
        " <class>/<picture>, or train/<class>/… beside one of test/ and val/."
    )


def _read_picture(file: Path, size: int) -> NDArray[np.uint8]:
    try:
        with Image.open(file) as picture:
            if picture.mode.startswith(("I", "F")):
                raise InputError(f"{file} has more than 8 bits a channel. Save the pictures with 8.")
            return np.asarray(ImageOps.fit(ImageOps.exif_transpose(picture).convert("RGB"), (size, size)))
    except (OSError, Image.DecompressionBombError) as error:
        raise InputError(f"{file} cannot be read as a picture ({error}).") from error
