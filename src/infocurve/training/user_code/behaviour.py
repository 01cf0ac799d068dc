"""What a built network computes, as facts that are the same on any processor."""

from collections.abc import Callable
from contextlib import suppress

import torch
from torch import Tensor, nn


def behaviour(module: nn.Module, x: Tensor) -> dict[str, str]:
    """Return facts about what the module computes, which spoils it."""

    def trained_once(module: nn.Module, x: Tensor) -> Tensor:
        logits = module.train()(x)
        parameters = [each for each in module.parameters() if each.requires_grad]
        gradients = torch.autograd.grad(logits.sin().sum(), parameters, allow_unused=True)
        sizes = [each.to_dense().norm() for each in gradients if each is not None]
        return torch.cat([logits.flatten(), torch.stack(sizes)])

    ways: dict[str, Callable[[nn.Module, Tensor], Tensor]] = {
        "evaluation": lambda module, x: module.eval()(x),
        "training": trained_once,
    }
    facts = {}
    for name, way in ways.items():
        # Processors round differently. In float64 that stays far below the digits that are kept.
        for dtype, digits in (torch.float64, 6), (torch.float32, 2):
            with suppress(RuntimeError, ValueError, TypeError):
                torch.default_generator.manual_seed(0)
                facts[name] = rounded(way(module.to(dtype), x.to(dtype)), digits)
                break
    return facts


def rounded(values: Tensor, digits: int) -> str:
    """Write the values to this many digits of the largest."""
    values = values.detach().double().nan_to_num(0, 0, 0)
    largest = float(values.abs().max()) or 1
    return f"{largest:.{digits}e} {(values / largest * 10**digits).round().long().tolist()}"
