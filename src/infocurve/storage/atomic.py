"""Files that appear whole or not at all."""

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from infocurve import InputError
from infocurve.storage.paths import local


@contextmanager
def atomic(path: str | Path) -> Iterator[Path]:
    """Yield a scratch path that replaces `path` once the block has ended without an error."""
    target = local(path)
    # The leading dot hides a killed job's leftovers from readers of Parquet folders.
    scratch = target.with_name(f".{os.getpid()}.{target.name}")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield scratch
            with scratch.open("rb+") as written:
                os.fsync(written.fileno())
            scratch.replace(target)
        finally:
            scratch.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from error


def write_text(text: str, path: str | Path) -> None:
    """Write UTF-8. What it can't hold, as in a file name that isn't text, becomes a question mark."""
    with atomic(path) as scratch:
        scratch.write_bytes(text.encode(errors="replace"))


def remove_leftovers(path: str | Path) -> None:
    """Delete what was left by processes killed while writing `path`. Only for a file's sole writer."""
    path = local(path)
    for scratch in path.parent.glob(".*"):
        if re.fullmatch(rf"\.\d+\.{re.escape(path.name)}", scratch.name):
            scratch.unlink(missing_ok=True)


def check_writable(folder: Path) -> Path:
    """Try writing where `folder` is, or would be made. Return that place."""
    place = next(each for each in (local(folder), *local(folder).parents) if each.exists())
    try:
        with tempfile.TemporaryFile(dir=place, buffering=0) as file:
            file.write(bytes(2**16))
            file.write(b".")  # the first write may have been cut short without an error
    except OSError as error:
        raise InputError(f"cannot write in {place}: {error.strerror}.") from error
    return place
