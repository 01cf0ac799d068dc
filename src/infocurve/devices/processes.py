"""The processes of a distributed training, which may be only one."""

from collections.abc import Callable
from typing import Any, TypeVar

from torch import distributed

from infocurve import InputError

T = TypeVar("T")


def rank_and_processes() -> tuple[int, int]:
    """Return this process's number, and how many there are."""
    joined = distributed.is_available() and distributed.is_initialized()
    return (distributed.get_rank(), distributed.get_world_size()) if joined else (0, 1)


def in_every_process(work: Callable[[], T]) -> list[T]:
    """Return what `work` gives in each process. If it fails in one it raises in all, so that none waits."""
    rank, processes = rank_and_processes()
    if processes == 1:
        return [work()]
    outcomes: list[Any] = [None] * processes
    try:
        result = work()
    except Exception as error:
        distributed.all_gather_object(outcomes, (None, f"in process {rank}, {error}"))
        raise
    distributed.all_gather_object(outcomes, (result, None))
    for _, failure in outcomes:
        if failure is not None:
            raise InputError(failure)
    return [result for result, _ in outcomes]


def in_first_process(work: Callable[[], T]) -> T:
    """Do `work` in the first process alone, and return its result or raise its error in all."""
    rank, _ = rank_and_processes()
    results: list[Any] = in_every_process(lambda: None if rank else work())
    return results[0]
