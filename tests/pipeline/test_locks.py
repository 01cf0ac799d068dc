"""Locks, on file systems with and without the kernel's."""

import errno
import fcntl
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from infocurve.storage import locks
from infocurve.storage.locks import locked

LEASE = 0.5
KILLED = f"""
import errno, fcntl, os, pathlib, signal, socket, sys
from infocurve.storage import locks

def no_flock(*_):
    raise OSError(errno.ENOSYS, "no flock")

fcntl.flock, locks.LEASE_SECONDS = no_flock, {LEASE}
if sys.argv[2]:
    socket.gethostname = lambda: sys.argv[2]
with locks.locked(pathlib.Path(sys.argv[1])):
    os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.fixture(params=[None, errno.ENOSYS, errno.ENOLCK], ids=["local", "Lustre", "NFS"])
def file_system(request, monkeypatch):
    def no_flock(*_):
        raise OSError(request.param, "no flock")

    monkeypatch.setattr(locks, "LEASE_SECONDS", LEASE)
    if request.param:
        monkeypatch.setattr(fcntl, "flock", no_flock)


def test_no_update_is_lost(file_system, tmp_path, monkeypatch):
    monkeypatch.setattr(locks, "LEASE_SECONDS", 60)
    (counter := tmp_path / "counter").write_text("0")

    def add_one(_):
        with locked(tmp_path / "new folder/lock"):
            count = int(counter.read_text())
            time.sleep(0.01)
            counter.write_text(str(count + 1))

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(add_one, range(8)))
    assert counter.read_text() == "8"


def test_a_held_lock_is_refused_to_one_who_will_not_wait(file_system, tmp_path):
    with locked(tmp_path / "lock"), pytest.raises(TimeoutError), locked(tmp_path / "lock", wait=False):
        pass
    with locked(tmp_path / "lock", wait=False):
        pass


@pytest.mark.parametrize("file_system", [errno.ENOSYS], indirect=True)
@pytest.mark.parametrize(("node", "wait"), [("elsewhere", True), ("", False)], ids=["retry", "GPU's place"])
def test_a_killed_holder_keeps_nobody_out(file_system, tmp_path, node, wait):
    killed = subprocess.run([sys.executable, "-c", KILLED, tmp_path / "lock", node])
    assert killed.returncode == -9 and (tmp_path / "lock.lease").exists()
    with locked(tmp_path / "lock", wait):
        pass
    assert not (tmp_path / "lock.lease").exists()
