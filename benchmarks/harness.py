"""Ours beside its peers: the same work on one thread, interleaved and repeated, with answers compared."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

REPEATS = 5


@dataclass(frozen=True)
class Case:
    name: str
    ours: Callable[[], Any]
    peers: dict[str, Callable[[], Any]]
    agree: Callable[[Any, Any], None]  # raises if our result and a peer's differ


def measure(case: Case) -> list[dict[str, Any]]:
    """A row for each peer, with median CPU times, which other work on the machine disturbs least."""
    contenders = {"ours": case.ours, **case.peers}
    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(REPEATS):
        results = {}
        for name, contender in contenders.items():
            started = time.process_time()
            results[name] = contender()
            seconds[name].append(time.process_time() - started)
        for name in case.peers:
            case.agree(results["ours"], results[name])
    median = {name: statistics.median(times) for name, times in seconds.items()}
    ours = median.pop("ours")
    return [
        {"case": case.name, "peer": peer, "ours_s": ours, "peer_s": theirs, "ratio": theirs / ours}
        for peer, theirs in median.items()
    ]
