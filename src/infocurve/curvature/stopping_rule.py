"""The Jeffreys stopping rule for a user's training loop, where there is no teacher to compare with."""

import math
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from infocurve.curvature.batches import BATCH_SIZE, Batches
from infocurve.curvature.floors import classification_floor, regression_floor
from infocurve.curvature.isolation import undisturbed
from infocurve.curvature.mean_loss import LossFunction, MeanLoss
from infocurve.errors import InputError


class StoppingRule:
    """Fires once the loss on the whole training set is no more than the noise alone would give.

    This is Morozov's discrepancy principle. Give `sigma` for regression, or `noise` and `classes` for a
    classifier that outputs logits. The rule measures the plain mean squared error or cross-entropy in
    evaluation mode, whatever the training loop minimises.

    >>> rule = StoppingRule(nn.Linear(1, 1), (torch.zeros(4, 1), torch.full((4,), 9.0)), sigma=0.5)
    >>> rule.should_stop(step=0), rule.outcome
    (False, 'never fired')
    """

    def __init__(
        self,
        model: nn.Module,
        data: Any,
        *,
        sigma: float | None = None,
        noise: float | None = None,
        classes: int | None = None,
        batch_size: int = BATCH_SIZE,
    ) -> None:
        loss_fn: LossFunction
        if sigma is not None and noise is None and classes is None:
            if not 0 < sigma < math.inf:
                raise InputError(f"sigma must be a positive standard deviation, not {sigma}.")
            floor, loss_fn = regression_floor(sigma), _squared_error
        elif sigma is None and noise is not None and classes is not None:
            if classes < 2 or not 0 < noise < 1 - 1 / classes:
                raise InputError(f"the rule needs 0 < noise < 1 − 1/classes, not {noise=} with {classes=}.")
            floor, loss_fn = classification_floor(noise, classes), _CrossEntropy(classes)
        else:
            raise InputError("give either sigma, for regression, or noise and classes, for classification.")
        self.floor = float(floor)
        self.losses: dict[int, float] = {}
        self._model, self._loss_fn, self._data = model, loss_fn, data
        self._batches = Batches(data, batch_size)
        self._checked_data = self._batches.fixed

    def should_stop(self, step: int) -> bool:
        """Measure the loss as it is now. True if it has reached the floor, at this step or an earlier one."""
        with undisturbed(self._model, self._data):
            loss = MeanLoss(self._model, self._loss_fn, self._batches)
            self.losses[step] = loss.value()
            # A second pass, the first time only, shows whether the loader augments or samples at random.
            if not self._checked_data:
                loss.value()
                self._checked_data = True
        return self.step is not None

    @property
    def step(self) -> int | None:
        """The first step at which the rule fired."""
        return next((step for step, loss in self.losses.items() if loss <= self.floor), None)

    @property
    def outcome(self) -> Literal["fired", "fired at once", "never fired"]:
        """To fire at the first step measured means overstated noise, or a first look that came too late."""
        if self.step is None:
            return "never fired"
        return "fired at once" if self.step == next(iter(self.losses)) else "fired"


def _squared_error(outputs: Tensor, targets: Tensor) -> Tensor:
    # Left to broadcast, (n, 1) outputs would be compared with every one of (n,) targets.
    if outputs.squeeze().shape != targets.squeeze().shape:
        raise InputError(
            f"outputs of shape {tuple(outputs.shape)} don't fit targets of {tuple(targets.shape)}."
        )
    return (outputs.squeeze().double() - targets.squeeze()).square().mean()


class _CrossEntropy:
    def __init__(self, classes: int) -> None:
        self._classes = classes

    def __call__(self, logits: Tensor, labels: Tensor) -> Tensor:
        if self._classes == 2 and logits.numel() == labels.numel():
            logits, labels = functional.pad(logits.reshape(-1, 1), (1, 0)), labels.flatten()
        if logits.shape[1:2] != (self._classes,):
            raise InputError(f"expected logits for {self._classes} classes, not shape {tuple(logits.shape)}.")
        if not torch.isin(labels, torch.arange(self._classes, device=labels.device)).all():
            raise InputError(f"the labels must be whole numbers from 0 to {self._classes - 1}.")
        if logits.ndim != labels.ndim + 1:
            raise InputError(f"expected one label for each example, not shape {tuple(labels.shape)}.")
        return functional.cross_entropy(logits.double(), labels.long())
