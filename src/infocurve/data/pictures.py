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
