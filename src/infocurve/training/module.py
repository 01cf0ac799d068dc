"""The general back end: one `nn.Module`, trained as a PyTorch user would."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from infocurve.errors import InputError
from infocurve.training.recipe import Recipe


class Single:
    chunk = 250

    def __init__(self, module: nn.Module, inputs: Tensor, recipe: Recipe) -> None:
        self._module, self._inputs, self._recipe = module, inputs, recipe
        self._trainable = [parameter for parameter in module.parameters() if parameter.requires_grad]
        if not self._trainable:
            raise InputError("the model has no parameter to train.")
        self._optimizer = recipe.optimizer_for(self._trainable)

    def update(self, rows: Tensor, labels: Tensor, step: int, epoch: int) -> None:
        if not self._module.training:
            self._module.train()
        try:
            with self._precision():
                logits = self._module(self._inputs.index_select(0, rows[0])).to(self._inputs.dtype)
        except ValueError as error:  # batch norm's complaint about a batch of one
            raise InputError(
                f"the model refused a batch of {rows.shape[1]}: {error}. Change batch_size."
            ) from error
        self._optimizer.zero_grad()
        self._recipe.loss(logits, labels[0]).backward()
        for parameter in self._trainable:
            if parameter.grad is not None:
                self._recipe.add_penalty(parameter.grad, parameter.data)
        self._optimizer.param_groups[0]["lr"] = self._recipe.rate_in(epoch)
        self._optimizer.step()

    def _precision(self) -> AbstractContextManager[Any]:
        """Of a training step's forward pass. Weights, the loss and everything that is logged stay float32."""
        if self._recipe.precision == "float32":
            return nullcontext()
        return torch.autocast(self._inputs.device.type, torch.bfloat16)

    @torch.no_grad()
    def logits(self, x: Tensor) -> Tensor:
        logits: Tensor = self._module.eval()(x)
        return logits.T[None]

    def tensors(self) -> dict[str, Tensor]:
        return {name: tensor[None] for name, tensor in self._module.state_dict().items()}

    def state_dict(self) -> dict[str, Any]:
        return {"optimizer": self._optimizer.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._optimizer.load_state_dict(state["optimizer"])
