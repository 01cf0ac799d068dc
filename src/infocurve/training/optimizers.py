"""Adam and Nesterov's SGD on one flat vector, as `torch.optim` defines them.

Written out because `torch.optim` takes seconds to import, and longer per step than a tiny net's gradient.
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

_BETA1, _BETA2, _EPSILON = 0.9, 0.999, 1e-8


class Optimizer:
    def __init__(self, parameters: Tensor, training: Mapping[str, Any]) -> None:
        self.parameters, self._training = parameters, training
        self.moments = parameters.new_zeros(2, len(parameters))
        self._mean, self._square = self.moments

    def step(self, gradient: Tensor, rate: float, step: int) -> None:
        """Make update number `step` + 1. Overwrites `gradient`."""
        training = self._training
        if training["l1"]:
            gradient.add_(self.parameters.sign(), alpha=training["l1"])
        if training["weight_decay"]:
            gradient.add_(self.parameters, alpha=training["weight_decay"])
        if training["optimizer"] == "adam":
            self._mean.lerp_(gradient, 1 - _BETA1)
            self._square.mul_(_BETA2).addcmul_(gradient, gradient, value=1 - _BETA2)
            first, second = 1 - _BETA1 ** (step + 1), (1 - _BETA2 ** (step + 1)) ** 0.5
            spread = torch.sqrt(self._square, out=gradient).add_(_EPSILON * second)
            self.parameters.addcdiv_(self._mean, spread, value=-rate * second / first)
        else:
            if momentum := training["momentum"]:
                gradient.add_(self._mean.mul_(momentum).add_(gradient), alpha=momentum)
            self.parameters.sub_(gradient, alpha=rate)


def learning_rate(training: Mapping[str, Any], epoch: int) -> float:
    """γ = max(γmax · 0.6^epoch, γmin), from the first paper's Appendix C. Without a γmin it is constant."""
    return float(max(training["rate"] * training["decay"] ** epoch, training["min_rate"] or training["rate"]))
