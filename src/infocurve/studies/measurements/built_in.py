"""The built-in measurements. Each is written as a user's own would be."""

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, mse_loss

_BATCH = 128


def weight_norm(model: nn.Module) -> Tensor:
    """Return the Euclidean norm of all the parameters."""
    return torch.stack([parameter.detach().norm() for parameter in model.parameters()]).norm()


def gradient_norm(model: nn.Module, inputs: Tensor, labels: Tensor) -> Tensor:
    """Return the norm of the gradient of the mean cross-entropy, or of a regression's mean squared error."""
    for x, y in zip(inputs.split(_BATCH), labels.split(_BATCH), strict=True):
        loss = mse_loss(model(x).flatten(), y) if y.is_floating_point() else cross_entropy(model(x), y)
        (loss * len(x) / len(inputs)).backward()
    gradients = [each.grad.to_dense() for each in model.parameters() if each.grad is not None]
    return torch.stack([gradient.norm() for gradient in gradients]).norm()


def output_offset(model: nn.Module, test_inputs: Tensor) -> Tensor:
    """Return the root mean square of the part of the logits that all examples share: their mean."""
    return _logits(model, test_inputs).mean(dim=0).square().mean().sqrt()


def output_spread(model: nn.Module, test_inputs: Tensor) -> Tensor:
    """Return the root mean square of the rest of the logits, which depends on the input."""
    return _logits(model, test_inputs).var(dim=0, correction=0).mean().sqrt()


@torch.no_grad()
def _logits(model: nn.Module, inputs: Tensor) -> Tensor:
    """Return the logits less their mean over the classes, which changes no prediction."""
    logits = torch.cat([model(x).reshape(len(x), -1) for x in inputs.split(_BATCH)]).double()
    return logits - logits.mean(dim=1, keepdim=True) if logits.shape[1] > 1 else logits


BY_NAME = {each.__name__: each for each in (weight_norm, gradient_norm, output_offset, output_spread)}
