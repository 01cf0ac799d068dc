"""Locks between processes, which a killed holder does not keep, on any file system."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

# How long a marker that nobody renews keeps others waiting.
LEASE_SECONDS = 10.0


@contextmanager
def locked(path: Path, wait: bool = True) -> Iterator[None]:
    """Hold the lock named `path`. Without `wait`, raise TimeoutError if another process holds it.

    The lock is the kernel's, which ends with its process. Lustre and NFS may have none, and then it is a
    marker file that its holder keeps renewing. Where neither can be made, the block runs all the same: it
    fails by itself, and with a better message, if it cannot write there.
    """
    from filelock import FileLock, SoftFileLease

    by_the_kernel = FileLock(path, fallback_to_soft=False)
    by_a_marker = SoftFileLease(f"{path}.lease", lease_duration=LEASE_SECONDS)
    with ExitStack() as held:
        for lock in by_the_kernel, by_a_marker:
            try:
                held.enter_context(lock.acquire(blocking=wait))
                break
            except TimeoutError:
                raise
            except OSError:
                continue
        yield
