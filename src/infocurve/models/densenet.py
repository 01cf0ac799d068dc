"""DenseNet and DenseNet-BC for small images (Huang et al., 2017), at any depth."""

import torch
from torch import Tensor, nn


def _unit(inputs: int, outputs: int, kernel: int) -> list[nn.Module]:
    convolution = nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, bias=False)
    nn.init.kaiming_normal_(convolution.weight, mode="fan_out")
    return [nn.BatchNorm2d(inputs), nn.ReLU(inplace=True), convolution]


class DenseLayer(nn.Module):
    """Appends `growth` new channels to all that came before."""

    def __init__(self, channels: int, growth: int, bottleneck: bool) -> None:
        super().__init__()
        narrowing = _unit(channels, 4 * growth, 1) if bottleneck else []
        self.new = nn.Sequential(*narrowing, *_unit(4 * growth if bottleneck else channels, growth, 3))

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([x, self.new(x)], dim=1)


def densenet(shape: tuple[int, ...], classes: int, depth: int, growth: int, bottleneck: bool) -> nn.Module:
    """Three dense blocks. With `bottleneck` it is DenseNet-BC, whose transitions also halve the channels."""
    channels = 2 * growth if bottleneck else 16
    layers: list[nn.Module] = [nn.Conv2d(shape[0], channels, 3, padding=1, bias=False)]
    for block in range(3):
        if block:
            kept = channels // 2 if bottleneck else channels
            layers += [*_unit(channels, kept, 1), nn.AvgPool2d(2)]
            channels = kept
        for _ in range((depth - 4) // (6 if bottleneck else 3)):
            layers.append(DenseLayer(channels, growth, bottleneck))
            channels += growth
    head = [nn.BatchNorm2d(channels), nn.ReLU(inplace=True), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    network = nn.Sequential(*layers, *head, nn.Linear(channels, classes))
    return network.to(memory_format=torch.channels_last)
