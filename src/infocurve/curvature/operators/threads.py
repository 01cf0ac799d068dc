"""One thread for small work.

Threads meet after every operation. While other programs have the cores, each meeting waits for the
scheduler, and that takes far longer than an operation on a small model.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

import torch
from threadpoolctl import ThreadpoolController  # type: ignore[import-untyped]

# Up to this much in weights and one batch's activations, a product takes some milliseconds on one thread.
SMALL_BYTES = 2**25


@contextmanager
def single_threaded() -> Iterator[None]:
    """Run torch and NumPy on one thread, and leave their settings as they were."""
    threads = torch.get_num_threads()
    with ExitStack() as stack:
        stack.enter_context(_pools().limit(limits=1))
        # torch's own switch also stops MKL from choosing its threads, for good, and so could change how the
        # user's training rounds. It is needed only where MKL is fixed already, and ignores the limit.
        if threads > 1 and "mkl_get_max_threads() : 1\n" not in torch.__config__.parallel_info():
            stack.callback(torch.set_num_threads, threads)
            torch.set_num_threads(1)
        yield


@cache
def _pools() -> Any:
    """Return the loaded libraries' thread pools. The search for them takes as long as a small product."""
    return ThreadpoolController()
