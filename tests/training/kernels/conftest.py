import pytest
import torch


@pytest.fixture(autouse=True, scope="module")
def empty_tensors_hold_nan():
    """Make a kernel show it if its result depends on memory that it never wrote."""
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)
