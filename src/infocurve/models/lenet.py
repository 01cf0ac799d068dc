"""LeNet-5: 6 and 16 channels, max-pooling, then 400-120-84-K."""

import torch
from torch import Tensor, nn

_ACTIVATIONS = {"relu": nn.ReLU, "tanh": nn.Tanh, "sigmoid": nn.Sigmoid}


class MaxPool(nn.Module):
    """`nn.MaxPool2d(2)`, which on a CPU spends most of its time on indices that only gradients need."""

    def __init__(self) -> None:
        super().__init__()
        self.with_indices = nn.MaxPool2d(2)

    def forward(self, x: Tensor) -> Tensor:
        if x.requires_grad:
            return self.with_indices(x)
        x = torch.maximum(x[..., :-1:2, :], x[..., 1::2, :])
        return torch.maximum(x[..., :-1:2], x[..., 1::2])


def lenet5(shape: tuple[int, ...] = (1, 28, 28), classes: int = 10, activation: str = "relu") -> nn.Module:
    channels, height, width = shape
    nonlinearity = _ACTIVATIONS[activation]
    # All three activations increase, so pooling first gives the same network for a quarter of their work.
    network = nn.Sequential(
        nn.Conv2d(channels, 6, 5, padding=2),
        MaxPool(),
        nonlinearity(),
        nn.Conv2d(6, 16, 5),
        MaxPool(),
        nonlinearity(),
        nn.Flatten(),
        nn.Linear(16 * (height // 4 - 2) * (width // 4 - 2), 120),
        nonlinearity(),
        nn.Linear(120, 84),
        nonlinearity(),
        nn.Linear(84, classes),
    )
    # Channels last is the layout that convolutions and pooling are fastest in.
    return network.to(memory_format=torch.channels_last)
