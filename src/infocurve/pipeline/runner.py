"""What happens around every job's work: its log, its errors, its identity, the cache and its records."""

import gc
import logging
import os
import resource
import sys
import time
from pathlib import Path
from typing import Any, Self

from infocurve import own_code
from infocurve.digests import content_digest, digest
from infocurve.errors import InputError
from infocurve.pipeline.cache import Cache
from infocurve.pipeline.fingerprint import fingerprint, sources_digest
from infocurve.pipeline.freshness import Identity, Record, data_digest
from infocurve.pipeline.jobs import AnyJob, Files
from infocurve.section import Section
from infocurve.storage.atomic import remove_leftovers
from infocurve.training.blocks import Site

log = logging.getLogger("infocurve")
_BYTES_PER_RSS_UNIT = 1 if sys.platform == "darwin" else 1024


class Order(Section):
    """A job as its rule's `params` carry it, in JSON."""

    job: AnyJob
    settings: str
    code: str
    sources: str  # if these have been edited since the plan was made, so may `code` have been
    shared: bool  # through the cache

    @classmethod
    def of(cls, job: AnyJob, shared: bool = False) -> Self:
        settings = digest(job.model_dump(mode="json"))
        return cls.model_construct(
            job=job, settings=settings, code=fingerprint(job), sources=sources_digest(), shared=shared
        )


def files_of(named: Any) -> Files:
    """From a rule's `input` or `output`."""
    return Files(
        {
            name: [*map(Path, [paths] if isinstance(paths, str) else paths)]
            for name, paths in named.items()
            if paths
        }
    )


def run_script(snakemake: Any) -> None:
    # Importing torch makes a million lasting objects. Searching them for garbage takes a second a job.
    gc.set_threshold(200_000)
    _start_log(snakemake.log[0])
    started, resources = time.monotonic(), snakemake.resources
    site = Site(resources.get("device", "cpu"), resources.get("checkpoint_seconds", Site.checkpoint_seconds))
    try:
        order = Order.model_validate_json(snakemake.params.order)
        worked = carry_out(order, files_of(snakemake.input), files_of(snakemake.output), site)
    except InputError as error:
        log.error("error: %s", error)
        sys.exit(1)
    except Exception:
        log.exception("%s failed.", snakemake.rule)
        sys.exit(1)
    usage = resource.getrusage(resource.RUSAGE_SELF)
    log.info(
        "%s in %.1f s, with %.1f s of CPU and %.0f MiB at the peak.",
        "Finished" if worked else "Taken from the cache",
        time.monotonic() - started,
        usage.ru_utime + usage.ru_stime,
        usage.ru_maxrss * _BYTES_PER_RSS_UNIT / 2**20,
    )
    gc.freeze()


def carry_out(order: Order, inputs: Files, outputs: Files, site: Site) -> bool:
    """Make the outputs and their records. False if the cache had them."""
    from infocurve.storage.parquet import written_by

    job = order.job
    code = order.code if order.sources == sources_digest() else fingerprint(job)
    identity = Identity(settings=order.settings, code=code, data=data_digest(inputs.all))
    for output in outputs.all:
        remove_leftovers(output)
    folder = os.environ.get("SNAKEMAKE_OUTPUT_CACHE")
    cache = Cache(Path(folder), identity, outputs.each) if folder and order.shared else None
    if cache and cache.fetch():
        return False

    with written_by(job.model_dump(mode="json") | {"code": code}):
        job.run(inputs, outputs, Site(site.device, site.checkpoint_seconds, identity.key))
    own_files = own_code.used_files()
    for output in outputs.all:
        Record(identity=identity, own_files=own_files, content=str(content_digest(output))).write(output)
    if cache:
        cache.store(own_files)
    return True


def _start_log(path: str) -> None:
    terminal = logging.StreamHandler()
    terminal.setLevel(logging.WARNING)
    logging.basicConfig(format="%(message)s", handlers=[logging.FileHandler(path), terminal])
    logging.captureWarnings(True)
    logging.raiseExceptions = False  # on a full disk the log fails too, and must not bury the message
    log.setLevel(logging.INFO)


def errors_since(logs: Path, started: float) -> list[str]:
    """The distinct messages with which jobs have stopped. Snakemake's own report buries them."""
    recent = (each for each in logs.rglob("*.log") if each.stat().st_mtime >= started)
    lines = (line for each in recent for line in each.read_text(encoding="utf-8").splitlines())
    return sorted({line for line in lines if line.startswith("error: ")})
