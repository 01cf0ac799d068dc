"""Convolutions whose second derivatives run on the kernels of the first.

PyTorch's own rule takes a slow route to the weights' gradient, and computes the images' though none is
wanted. But ⟨conv(x, w), g⟩ is linear in each of x, w and g, so every derivative of every order is one of its
three partial derivatives, with some argument replaced.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

_INPUT, _WEIGHT, _OUTPUT = range(3)


@contextmanager
def fast_convolutions(model: nn.Module) -> Iterator[None]:
    """Send the model's ordinary `nn.Conv2d` layers this way, for the time being."""
    layers = [layer for layer in model.modules() if type(layer) is nn.Conv2d and "forward" not in vars(layer)]
    for layer in layers:
        vars(layer)["forward"] = partial(_convolve, layer)
    try:
        yield
    finally:
        for layer in layers:
            del vars(layer)["forward"]


def _convolve(layer: nn.Conv2d, x: Tensor) -> Tensor:
    unusual = x.ndim != 4 or isinstance(layer.padding, str) or layer.padding_mode != "zeros"
    if unusual or torch.is_autocast_enabled(x.device.type):
        return nn.Conv2d.forward(layer, x)
    settings = layer.stride, layer.padding, layer.dilation, False, (0, 0), layer.groups
    output: Tensor = _Partial.apply(x, layer.weight, None, _OUTPUT, settings)
    return output if layer.bias is None else output + layer.bias[:, None, None]


class _Partial(torch.autograd.Function):
    """The derivative of ⟨conv(x, w), g⟩ in the argument numbered `which`, of which only the shape is used."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, w: Tensor, g: Tensor, which: int, settings: tuple[Any, ...]) -> Tensor:
        ctx.save_for_backward(x, w, g)
        ctx.which, ctx.settings = which, settings
        if which == _OUTPUT:
            return torch.convolution(x, w, None, *settings)
        wanted = which == _INPUT, which == _WEIGHT, False
        return torch.ops.aten.convolution_backward(g, x, w, None, *settings, wanted)[which]

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        def derivative(which: int) -> Tensor:
            arguments = list(ctx.saved_tensors)
            arguments[ctx.which], arguments[which] = gradient, arguments[which].detach()
            return _Partial.apply(*arguments, which, ctx.settings)

        return tuple(derivative(i) if needed else None for i, needed in enumerate(ctx.needs_input_grad))
