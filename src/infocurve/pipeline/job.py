"""What every job does around its work: its log, its errors, its time and its peak memory."""

import gc
import logging
import resource
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from infocurve.errors import InputError
from infocurve.storage.atomic import remove_leftovers

log = logging.getLogger("infocurve")
_BYTES_PER_RSS_UNIT = 1 if sys.platform == "darwin" else 1024


@contextmanager
def job(snakemake: Any) -> Iterator[dict[str, Any]]:
    """Yield the job's spec. Scripts import inside the block, so that imports are logged and timed too."""
    # Importing torch makes a million lasting objects. Searching them for garbage takes a second a job.
    gc.set_threshold(200_000)
    terminal = logging.StreamHandler()
    terminal.setLevel(logging.WARNING)
    logging.basicConfig(format="%(message)s", handlers=[logging.FileHandler(snakemake.log[0]), terminal])
    logging.captureWarnings(True)
    logging.raiseExceptions = False  # on a full disk the log fails too, and must not bury the message
    log.setLevel(logging.INFO)
    started = time.monotonic()
    try:
        for output in snakemake.output:
            remove_leftovers(output)
        yield snakemake.params.spec
    except InputError as error:
        log.error("error: %s", error)
        sys.exit(1)
    except Exception:
        log.exception("%s failed.", snakemake.rule)
        sys.exit(1)
    usage = resource.getrusage(resource.RUSAGE_SELF)
    peak = usage.ru_maxrss * _BYTES_PER_RSS_UNIT / 2**20
    cpu = usage.ru_utime + usage.ru_stime
    log.info(
        "Finished in %.1f s, with %.1f s of CPU and %.0f MiB at the peak.",
        time.monotonic() - started,
        cpu,
        peak,
    )
    gc.freeze()
