"""What a learner notes along the way. It stays on the device until the end."""

from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor


class Records:
    """Room for all records is made at once: thousands of small lasting tensors would fragment the heap."""

    def __init__(self, capacity: int) -> None:
        self._capacity, self._count = capacity, 0
        self._stacks: dict[str, Tensor] = {}

    def append(self, record: dict[str, Tensor]) -> None:
        """Copy in a record whose entries all start with the runs."""
        for name, tensor in record.items():
            if name not in self._stacks:
                self._stacks[name] = tensor.new_empty(self._capacity, *tensor.shape)
            self._stacks[name][self._count] = tensor
        self._count += 1

    def __getitem__(self, index: int) -> dict[str, Tensor]:
        return {name: stack[: self._count][index] for name, stack in self._stacks.items()}

    def by_run(self) -> dict[str, NDArray]:
        """Each entry as (runs, records, …)."""
        return {
            name: stack[: self._count].cpu().numpy().swapaxes(0, 1) for name, stack in self._stacks.items()
        }

    def state_dict(self) -> dict[str, Any]:
        return {name: stack[: self._count].to("cpu", copy=True) for name, stack in self._stacks.items()}

    def load_state_dict(self, state: dict[str, Any], device: torch.device) -> None:
        for rows in zip(*state.values(), strict=True):
            self.append({name: row.to(device) for name, row in zip(state, rows, strict=True)})
