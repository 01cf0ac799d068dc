"""How a network is trained: its loss, optimiser, schedule and penalty. Every back end reads them here.

The planner imports this module, so torch waits until it is needed.
"""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from infocurve.section import Section, Share, optional
from infocurve.training.losses import CrossEntropy, Loss

if TYPE_CHECKING:
    from torch import Tensor, optim


class Recipe(Section):
    """A classifier's `training:`."""

    optimizer: Literal["adam", "sgd"] = "adam"
    batch_size: PositiveInt = 128
    epochs: PositiveInt = 10
    rate: PositiveFloat = 0.001
    min_rate: PositiveFloat | None = None
    decay: Annotated[float, Field(gt=0, le=1)] = 0.6
    momentum: Share = 0
    weight_decay: NonNegativeFloat = 0
    l1: NonNegativeFloat = 0
    validation: Share = 0
    log_ratio: Annotated[float, Field(gt=1)] = 1.2
    loss_examples: PositiveInt | None = 2_000
    loss: Loss = optional(CrossEntropy())
    precision: Literal["float32", "bfloat16"] = optional("float32")

    def rate_in(self, epoch: int) -> float:
        """γ = max(γmax · 0.6^epoch, γmin), from the first paper's Appendix C. Constant without a γmin."""
        return float(max(self.rate * self.decay**epoch, self.min_rate or self.rate))

    def add_penalty(self, gradient: "Tensor", parameters: "Tensor") -> None:
        """Add the gradient of λ‖w‖₁."""
        if self.l1:
            gradient.add_(parameters.sign(), alpha=self.l1)

    def optimizer_for(self, parameters: Iterable["Tensor"]) -> "optim.Optimizer":
        from torch import optim

        if self.optimizer == "adam":
            return optim.Adam(parameters, self.rate, weight_decay=self.weight_decay)
        return optim.SGD(
            parameters, self.rate, self.momentum, weight_decay=self.weight_decay, nesterov=self.momentum > 0
        )


class Switch(Section):
    below: PositiveFloat = 0.4
    after: NonNegativeInt = 200
    to: Literal["noisy", "clean"] = "noisy"


class Descent(Section):
    """A student's `training:`, which is plain gradient descent on the mean squared error of all its rows."""

    rate: PositiveFloat = 0.02
    steps: PositiveInt = 1_500
    snapshot_every: PositiveInt = 25
    validation: Share = 0
    switch: Switch | None = None
