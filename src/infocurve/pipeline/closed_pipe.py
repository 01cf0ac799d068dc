"""Output whose reader may leave, as `grep -m1` and `head` do."""

import io
import os
import sys
from pathlib import Path
from typing import Any


class _Outlet(io.FileIO):
    """A stream that leads nowhere once its reader has left, for the jobs that start later too."""

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except BrokenPipeError:
            with Path(os.devnull).open("wb") as nowhere:
                os.dup2(nowhere.fileno(), self.fileno())
            return super().write(data)


def outlive_closed_pipes() -> None:
    """Let a run go on to its end when nobody reads what it prints.

    Snakemake reports a job's failure before it notes that the job has ended. If the report raises an error,
    it waits for that job for ever.
    """
    for name in "stdout", "stderr":
        stream = getattr(sys, name)
        if stream is not None and stream is getattr(sys, f"__{name}__"):
            stream.flush()
            outlet = io.BufferedWriter(_Outlet(stream.fileno(), "w", closefd=False))
            setattr(sys, name, io.TextIOWrapper(outlet, stream.encoding, stream.errors, line_buffering=True))
