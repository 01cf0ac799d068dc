"""What a learner noted on its device, brought to the host once, at the end."""

import torch
from numpy.typing import NDArray
from torch import Tensor


def by_run(records: list[dict[str, Tensor]]) -> dict[str, NDArray]:
    """From a record per step, each entry (runs, …), to arrays of (runs, steps, …)."""
    return {
        name: torch.stack([record[name].cpu() for record in records], dim=1).numpy() for name in records[0]
    }
