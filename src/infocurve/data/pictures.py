"""A user's own image set: arrays, or picture files in a folder per class."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from infocurve.data.dataset import Dataset, check_size
from infocurve.data.images import Part, image_dataset, read_arrays
from infocurve.data.sources import PICTURES
from infocurve.data.split import split
from infocurve.errors import InputError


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
    already_split = "train" in tops
    if already_split and set(tops) - {""} != {"train", "test"}:
        raise InputError(f"{root} must hold train/ and test/ alone; found {', '.join(sorted(set(tops)))}.")
    for file, folder in zip(files, folders, strict=True):
        if len(folder) <= already_split:
            raise InputError(f"{file} is in no class's folder.")
    labels = np.array([folder[already_split] for folder in folders])
    images = np.stack([_read_picture(file, size) for file in files])
    if already_split:
        return [(images[tops == part], labels[tops == part]) for part in ("train", "test")]
    codes = np.unique(labels, return_inverse=True)[1]
    return [(images[rows], labels[rows]) for rows in split(codes, test_share)]


def _read_picture(file: Path, size: int) -> NDArray[np.uint8]:
    try:
        with Image.open(file) as picture:
            return np.asarray(ImageOps.fit(ImageOps.exif_transpose(picture).convert("RGB"), (size, size)))
    except (OSError, Image.DecompressionBombError) as error:
        raise InputError(f"{file} cannot be read as a picture ({error}).") from error
