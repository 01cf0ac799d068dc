"""A process that forks has one thread. From Python 3.12 on, `os.fork` warns of any other."""

import os
import subprocess
import sys

from infocurve.pipeline.one_thread import ONE_THREAD

SCRIPT = """
import psutil
from infocurve.pipeline import runner, workers
from infocurve.training.user_code import trial

for preload in workers._PRELOADS.values():
    preload()
print(psutil.Process().num_threads())
"""


def test_the_libraries_that_are_loaded_before_a_fork_start_no_thread():
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "4"} | ONE_THREAD
    assert subprocess.check_output([sys.executable, "-c", SCRIPT], env=environment, text=True) == "1\n"
