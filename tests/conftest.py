import os
import sys
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """One process makes the finished run and has the cluster to itself, while the others do the rest."""
    for item in items:
        if "finished" in getattr(item, "fixturenames", ()) or item.get_closest_marker("slurm"):
            item.add_marker(pytest.mark.xdist_group("finished"))


@pytest.fixture(scope="session")
def real_data():
    if "INFOCURVE_TEST_DATA" not in os.environ:
        pytest.skip("set INFOCURVE_TEST_DATA to a folder of real data")
    return Path(os.environ["INFOCURVE_TEST_DATA"]).resolve()


@pytest.fixture(autouse=True)
def user_code_is_forgotten(monkeypatch):
    """A job has a process to itself, and a test has not."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    if user_code := sys.modules.get("infocurve.settings.user_code"):
        for name in user_code.SOURCES:
            if "." not in name and not hasattr(sys.modules.get(name), "__path__"):
                sys.modules.pop(name, None)
        user_code.SOURCES.clear()
        user_code.SYNTAX.clear()
        user_code.SOURCE_FILES.clear()
        user_code.IMPORT_LISTENERS.clear()
