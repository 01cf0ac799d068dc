"""The cache of machine code, on a small package of its own that is imported afresh, as by a new job."""

import errno
import importlib
import sys

import pytest

from infocurve.training.back_ends.cpu import machine_code

LOOPS = """
from infocurve.training.back_ends.cpu.machine_code import cached
from toy.middle import twice

@cached
def answer():
    return twice()
"""
MIDDLE = """
import numba
from toy import bottom

@numba.njit
def twice():
    return 2 * bottom.NUMBER
"""


@pytest.fixture
def new_job(tmp_path, monkeypatch):
    (tmp_path / "toy").mkdir()
    for name, text in {"__init__": "", "loops": LOOPS, "middle": MIDDLE}.items():
        (tmp_path / f"toy/{name}.py").write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr("numba.config.CACHE_DIR", "")

    def run(number):
        (tmp_path / "toy/bottom.py").write_text(f"NUMBER = {number}")
        answer = importlib.import_module("toy.loops").answer
        result = answer(), answer.stats
        for name in "toy", "toy.loops", "toy.middle", "toy.bottom":
            del sys.modules[name]
        machine_code._source.cache_clear()
        machine_code._top_level.cache_clear()
        return result

    return run


def test_an_edit_two_imports_away_runs_and_no_edit_compiles_nothing(new_job):
    runs = [new_job(number) for number in (1, 1, 5)]
    assert [(answer, len(stats.cache_hits)) for answer, stats in runs] == [(2, 0), (2, 1), (10, 0)]


def test_loops_run_where_nothing_can_be_written(new_job, tmp_path, monkeypatch):
    (tmp_path / "toy/__pycache__").touch()  # Not even root can make a folder where a file is.
    for name in "HOME", "XDG_CACHE_HOME":
        monkeypatch.setenv(name, str(tmp_path / "toy/__pycache__/home"))
    answer, stats = new_job(3)
    assert (answer, stats.cache_path) == (6, None)


def test_loops_run_when_the_quota_ends_between_numbas_trial_and_its_write(new_job, monkeypatch):
    def over_quota(*_):
        raise OSError(errno.EDQUOT, "Disk quota exceeded")

    monkeypatch.setattr("numba.core.caching.IndexDataCacheFile._open_for_write", over_quota)
    runs = [new_job(3) for _ in range(2)]
    assert [(answer, len(stats.cache_hits)) for answer, stats in runs] == [(6, 0), (6, 0)]
