"""A job's state on disk, saved on a timer and on SIGTERM, for its next attempt to continue from."""

import hashlib
import io
import json
import logging
import signal
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from infocurve.storage.atomic import atomic, remove_leftovers

log = logging.getLogger(__name__)
_DIGEST = hashlib.sha256().digest_size


class Checkpoint:
    """The file holds a digest of the job's identity, a digest of the state, and the state."""

    def __init__(self, path: Path, spec: Mapping[str, Any], seconds: float, data: Path | None = None) -> None:
        identity = hashlib.sha256(json.dumps(spec, sort_keys=True).encode())
        if data:
            with data.open("rb") as file:
                identity.update(hashlib.file_digest(file, "sha256").digest())
        self.path, self._identity, self._seconds = path, identity.digest(), seconds
        self._saved_at, self._terminated = time.monotonic(), False

    def load(self) -> tuple[int, dict[str, Any]] | None:
        """The step and state to continue from, if the file is whole and is this job's own."""
        if not self.path.exists():
            return None
        stored = self.path.read_bytes()
        identity, digest, payload = stored[:_DIGEST], stored[_DIGEST : 2 * _DIGEST], stored[2 * _DIGEST :]
        if digest != hashlib.sha256(payload).digest():
            log.warning("%s is torn: starting again from step 0.", self.path)
            return None
        if identity != self._identity:
            log.warning("%s is from other parameters, data or code: starting from step 0.", self.path)
            return None
        step, state = torch.load(io.BytesIO(payload), map_location="cpu", weights_only=True)
        log.info("Resuming from step %d.", step)
        return step, state

    def due(self) -> bool:
        return self._terminated or time.monotonic() - self._saved_at >= self._seconds

    def save(self, step: int, state: dict[str, Any]) -> None:
        """Write the state; and end the process, if it has been asked to end."""
        payload = io.BytesIO()
        torch.save((step, state), payload)
        with atomic(self.path) as scratch, scratch.open("wb") as file:
            file.writelines(
                [self._identity, hashlib.sha256(payload.getbuffer()).digest(), payload.getbuffer()]
            )
        self._saved_at = time.monotonic()
        if self._terminated:
            log.warning("Terminated: step %d is saved in %s.", step, self.path)
            raise SystemExit(128 + signal.SIGTERM)

    def remove(self) -> None:
        self.path.unlink(missing_ok=True)
        remove_leftovers(self.path)

    @contextmanager
    def catching_termination(self) -> Iterator[None]:
        """Put SIGTERM off until the current update is whole."""

        def note(*_: object) -> None:
            self._terminated = True

        previous = signal.signal(signal.SIGTERM, note)
        try:
            yield
        finally:
            signal.signal(signal.SIGTERM, previous)
