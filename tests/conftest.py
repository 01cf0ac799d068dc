import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    if "INFOCURVE_TEST_DATA" not in os.environ:
        pytest.skip("set INFOCURVE_TEST_DATA to a folder of real data")
    return Path(os.environ["INFOCURVE_TEST_DATA"]).resolve()


@pytest.fixture(scope="session")
def spec_of():
    """The spec that the workflow would give a job of an experiment with these settings."""
    from infocurve.pipeline.standalone import standalone_spec

    return standalone_spec
