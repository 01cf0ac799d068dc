"""Where an image set's files are. The planner asks too, so this imports nothing heavy."""

from pathlib import Path

from infocurve.digests import files_under
from infocurve.errors import InputError

PICTURES = {".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".pgm", ".ppm"}

_IDX = [f"{part}-{kind}-ubyte" for part in ("train", "t10k") for kind in ("images-idx3", "labels-idx1")]
_ARRAYS = [["train.npz", "test.npz"], _IDX, [f"{name}.gz" for name in _IDX]]
_TORCHVISION = {
    "mnist": ("MNIST/raw", _ARRAYS),
    "cifar10": ("cifar-10-batches-py", [[*(f"data_batch_{i}" for i in range(1, 6)), "test_batch"]]),
    "cifar100": ("cifar-100-python", [["train", "test"]]),
}


def published_files(name: str, data_dir: Path) -> list[Path]:
    """MNIST's or CIFAR's files, in `<name>/` or in torchvision's layout; none if they aren't there."""
    folder, layouts = _TORCHVISION[name]
    return _first_complete(data_dir / name, _ARRAYS) or _first_complete(data_dir / folder, layouts)


def own_files(folder: Path) -> list[Path]:
    """A user's image set: arrays, or else pictures in a folder per class."""
    files = _first_complete(folder, _ARRAYS) or [
        file for file in files_under(folder) if file.suffix.lower() in PICTURES
    ]
    if not files:
        raise InputError(f"{folder} holds neither train.npz and test.npz, nor IDX files, nor pictures.")
    return files


def _first_complete(folder: Path, layouts: list[list[str]]) -> list[Path]:
    candidates = ([folder / name for name in layout] for layout in layouts)
    return next((files for files in candidates if all(file.is_file() for file in files)), [])
