"""Max-pooling as a choice of entries, which is linear.

PyTorch's own rule for the second derivative makes a full-sized tensor of zeros, and sends it back through
every earlier layer.
"""

from typing import Any

import torch
from torch import Tensor, nn


def max_pool(layer: nn.MaxPool2d, x: Tensor) -> Tensor:
    if x.ndim != 4 or layer.return_indices:
        return nn.MaxPool2d.forward(layer, x)
    settings: Any = layer.kernel_size, layer.stride, layer.padding, layer.dilation, layer.ceil_mode
    _, places = nn.functional.max_pool2d_with_indices(x.detach(), *settings)
    if not x.is_contiguous(memory_format=torch.channels_last):
        return x.flatten(2).gather(2, places.flatten(2)).view(places.shape)
    x, places = x.movedim(1, 3), places.movedim(1, 3)
    return x.flatten(1, 2).gather(1, places.flatten(1, 2)).view(places.shape).movedim(3, 1)
