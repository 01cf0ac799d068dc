"""Keeping `infocurve clean` and a run of the workflow out of each other's way.

Snakemake deletes a job's results before the job starts, so during a run the store seems to hold entries that
nothing uses. Each run therefore keeps a marker, which is locked while it lives, and stays if it is killed.
"""

import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from infocurve import InputError
from infocurve.storage.locks import locked
from infocurve.storage.store import STORE


@contextmanager
def at_work(results_dir: Path) -> Iterator[None]:
    """Mark a run as at work in this folder, once any cleaning has ended. It takes over from killed runs."""
    marker = _folder(results_dir) / f"{uuid.uuid4().hex}.run"
    with ExitStack() as held:
        with locked(marker.with_name("cleaning.lock")):
            for killed in _markers(results_dir, alive=False):
                _remove(killed)
            held.callback(_remove, marker)
            held.enter_context(locked(_lock_of(marker)))
            with suppress(OSError):  # the run itself tells better that it cannot write
                marker.touch()
        yield


@contextmanager
def no_run_at_work(results_dir: Path, even_if_killed: bool) -> Iterator[None]:
    """Keep runs from starting in this folder. Refuse if one is at work, or its jobs may be."""
    with locked(_folder(results_dir) / "cleaning.lock"):
        if _markers(results_dir, alive=True):
            raise InputError(
                f"a run is at work in {results_dir}, and may need any of it. Clean when it ends."
            )
        if _markers(results_dir, alive=False) and not even_if_killed:
            raise InputError(
                f"a run in {results_dir} was killed, and its jobs may still need what is stored. Run its"
                " command again first, or add --unfinished to give it up."
            )
        yield


def _folder(results_dir: Path) -> Path:
    return results_dir / STORE / ".runs"


def _lock_of(marker: Path) -> Path:
    return marker.with_suffix(".lock")


def _markers(results_dir: Path, alive: bool) -> list[Path]:
    return [marker for marker in _folder(results_dir).glob("*.run") if _is_held(marker) == alive]


def _is_held(marker: Path) -> bool:
    try:
        with locked(_lock_of(marker), wait=False):
            return False
    except TimeoutError:
        return True


def _remove(marker: Path) -> None:
    for file in marker, _lock_of(marker):
        with suppress(OSError):
            file.unlink()
