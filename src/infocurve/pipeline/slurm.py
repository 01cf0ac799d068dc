"""What SLURM says of the cluster, and of the jobs that the controller waits for.

Snakemake's plugin waits without end for a job that was preempted and not requeued, and for one that SLURM has
forgotten between two polls, and none of its settings changes that. So the polling is done here.
"""

import subprocess
from collections.abc import Collection
from dataclasses import dataclass, field
from enum import Enum, auto

_TIMEOUT_SECONDS = 60
_FAILED = {"BOOT_FAIL", "CANCELLED", "DEADLINE", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY", "TIMEOUT"}
# Reasons for pending that no wait will cure.
HOPELESS = ("PartitionTimeLimit", "PartitionNodeLimit", "PartitionConfig", "BadConstraints", "PerJobLimit")


def ask(*command: str) -> str | None:
    """A command's output. None if it is missing, fails or hangs."""
    try:
        return subprocess.check_output(
            command, text=True, stderr=subprocess.DEVNULL, timeout=_TIMEOUT_SECONDS
        )
    except (OSError, subprocess.SubprocessError):
        return None


def cluster_config() -> dict[str, str]:
    lines = (line.partition("=") for line in (ask("scontrol", "show", "config") or "").splitlines())
    return {key.strip(): value.strip() for key, equals, value in lines if equals}


def has_accounting(config: dict[str, str]) -> bool:
    """Without it, `sacct` fails or hangs."""
    return "slurmdbd" in config.get("AccountingStorageType", "")


class Fate(Enum):
    WAITING = auto()
    COMPLETED = auto()
    FAILED = auto()
    PREEMPTED = auto()
    FORGOTTEN = auto()  # only its outputs can tell how it ended


@dataclass(frozen=True)
class Status:
    fate: Fate
    detail: str = ""  # the state that it ended in, or the reason for which it pends


@dataclass
class Watch:
    """Follows the jobs of one run, which share a name."""

    name: str
    accounting: bool
    _doubted: set[str] = field(default_factory=set)

    def poll(self, jobs: Collection[str], clusters: Collection[str] = ()) -> dict[str, Status]:
        where = [f"--clusters={','.join(clusters)}"] if clusters else []
        queue = ["squeue", "--all", "--array", "--noheader", "--states=all", "--format=%i|%T|%r", *where]
        listed = ask(*queue, f"--name={self.name}")
        if listed is None:
            return dict.fromkeys(jobs, Status(Fate.WAITING))
        rows = _rows(listed)
        if self.accounting and (absent := [job for job in jobs if job not in rows]):
            history = ["sacct", "--allocations", "--noheader", "--parsable2", "--format=JobID,State,Reason"]
            past = _rows(ask(*history, f"--jobs={','.join(absent)}", *where) or "")
            # Accounting lags, and can say for ever that a job which is gone still runs.
            rows |= {job: row for job, row in past.items() if _status(*row).fate is not Fate.WAITING}
        statuses = {job: _status(*rows[job]) if job in rows else Status(Fate.FORGOTTEN) for job in jobs}

        # A preempted job may be about to be requeued, and a new one may not be listed yet: look twice.
        doubtful = {job for job, each in statuses.items() if each.fate in (Fate.PREEMPTED, Fate.FORGOTTEN)}
        statuses |= dict.fromkeys(doubtful - self._doubted, Status(Fate.WAITING))
        self._doubted = doubtful
        return statuses


def _rows(listing: str) -> dict[str, tuple[str, str]]:
    cells = (line.split("|") for line in listing.splitlines())
    return {row[0].strip(): (row[1].partition(" ")[0], row[2]) for row in cells if len(row) == 3}


def _status(state: str, reason: str) -> Status:
    if state in _FAILED:
        return Status(Fate.FAILED, state)
    endings = {"COMPLETED": Fate.COMPLETED, "PREEMPTED": Fate.PREEMPTED}
    return Status(endings[state], state) if state in endings else Status(Fate.WAITING, reason)
