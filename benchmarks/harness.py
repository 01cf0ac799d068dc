"""Ours beside its peers: the same work on one thread, interleaved and repeated, with answers compared."""

import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import torch

CPU = torch.device("cpu")


@dataclass(frozen=True)
class Case:
    name: str
    ours: Callable[[], Any]
    peers: dict[str, Callable[[], Any]]
    agree: Callable[[Any, Any], None]  # raises if our result and a peer's differ
    repeats: int = 5  # a median drops the warming up
    clock: Callable[[], float] = time.process_time  # which other work disturbs least


def measure_module(name: str) -> list[dict[str, Any]]:
    return [row for case in import_module(f"benchmarks.{name}").cases() for row in measure(case)]


def measure(case: Case) -> Iterator[dict[str, Any]]:
    """A row for each peer."""
    contenders = {"ours": case.ours, **case.peers}
    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(case.repeats):
        results = {}
        for name, contender in contenders.items():
            started = case.clock()
            results[name] = contender()
            seconds[name].append(case.clock() - started)
        for name in case.peers:
            case.agree(results["ours"], results[name])
    ours = seconds.pop("ours")
    for peer, theirs in seconds.items():
        ours_s, peer_s = statistics.median(ours), statistics.median(theirs)
        yield {"case": case.name, "peer": peer, "ours_s": ours_s, "peer_s": peer_s, "ratio": peer_s / ours_s}
