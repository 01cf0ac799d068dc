"""One `nn.Module`, as a block of one run."""

import torch
from torch import Tensor, nn

from infocurve.errors import InputError


class Single:
    chunk = 250

    def __init__(self, members: list[nn.Module], inputs: Tensor) -> None:
        (module,) = members
        self._module, self._inputs = module, inputs
        trainable = [parameter for parameter in module.parameters() if parameter.requires_grad]
        self.parameters = inputs.new_empty(sum(parameter.numel() for parameter in trainable))
        self.gradient = torch.zeros_like(self.parameters)
        offset = 0
        for parameter in trainable:
            # Each parameter becomes a window on the flat vector, in the memory layout that it has.
            window = parameter.shape, torch.empty_like(parameter).stride(), offset
            parameter.data = self.parameters.as_strided(*window).copy_(parameter.data)
            parameter.grad = self.gradient.as_strided(*window)
            offset += parameter.numel()

    def backward(self, rows: Tensor, labels: Tensor) -> None:
        self.gradient.zero_()
        try:
            logits = self._module.train()(self._inputs.index_select(0, rows[0]))
        except ValueError as error:  # batch norm's complaint about a batch of one
            raise InputError(
                f"the model refused a batch of {rows.shape[1]}: {error}. Change batch_size."
            ) from error
        nn.functional.cross_entropy(logits, labels[0]).backward()

    @torch.no_grad()
    def logits(self, x: Tensor) -> Tensor:
        logits: Tensor = self._module.eval()(x)
        return logits.T[None]

    def tensors(self) -> dict[str, Tensor]:
        return {name: tensor[None] for name, tensor in self._module.state_dict().items()}
