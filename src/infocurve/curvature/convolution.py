"""Convolutions whose second derivatives run on the kernels of the first.

PyTorch's own rule takes a slow route to the weights' gradient, and computes the images' though none is
wanted. But ⟨conv(x, w), g⟩ is linear in each of x, w and g, so every derivative of every order is one of its
three partial derivatives, with some argument replaced.
"""

from typing import Any

import torch
from torch import Tensor, nn

_INPUT, _WEIGHT, _OUTPUT = range(3)
# With fewer channels than a CPU's vector holds, the inputs' gradient takes twice as long with channels last.
_VECTOR = 8
_backward = torch.ops.aten.convolution_backward


def convolve(layer: nn.Conv2d, x: Tensor) -> Tensor:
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
        if which == _INPUT and x.is_cpu and x.shape[1] < _VECTOR:
            plain = g.contiguous(), x.new_empty(x.shape), w.contiguous()
            return torch.empty_like(x).copy_(_backward(*plain, None, *settings, wanted)[which])
        return _backward(g, x, w, None, *settings, wanted)[which]

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        def derivative(which: int) -> Tensor:
            arguments = list(ctx.saved_tensors)
            arguments[ctx.which], arguments[which] = gradient, arguments[which].detach()
            return _Partial.apply(*arguments, which, ctx.settings)

        return tuple(derivative(i) if needed else None for i, needed in enumerate(ctx.needs_input_grad))
