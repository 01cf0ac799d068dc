"""The mean loss over all examples, one batch at a time."""

import inspect
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils._pytree import tree_map_only

from infocurve.curvature.batches import Batch, Batches, checksum
from infocurve.curvature.isolation import forked_torch_random
from infocurve.errors import InputError

LossFunction = Callable[[Any, Any], Tensor]


class Term(NamedTuple):
    """One batch's part in the mean: Σ weight · loss / Σ weight."""

    outputs: Any
    targets: Any
    loss: Tensor
    weight: float


class MeanLoss:
    """Each iteration is a pass over the data, which must find the same examples and loss as the first."""

    def __init__(self, model: nn.Module, loss_fn: LossFunction, batches: Batches) -> None:
        if (reduction := getattr(loss_fn, "reduction", "mean")) in ("sum", "none"):
            raise InputError(f"loss_fn must average over examples: use reduction='mean', not {reduction!r}.")
        if (parameter := next(model.parameters(), None)) is None:
            raise InputError("the model has no parameters.")
        self.loss_fn, self.batches = loss_fn, batches
        self.passes = 0
        self._model, self._device = model, parameter.device
        self._first_pass = (0, 0.0)

    def value(self) -> float:
        with torch.no_grad():
            parts = [(term.weight, term.weight * term.loss.item()) for term in self]
        weights, losses = zip(*parts, strict=True)
        return sum(losses) / sum(weights)

    def __iter__(self) -> Iterator[Term]:
        examples, total, weight = 0, 0.0, 0.0
        earlier = None
        for index, batch in enumerate(self.batches):
            examples += 0 if self.batches.fixed else checksum(batch)
            if not (share := _denominator(self.loss_fn, batch)):
                continue
            term = self._evaluate(batch, share, seed=index)
            if not self.passes and earlier is not None:
                self._check_mean(earlier, term)
            earlier = tree_map_only(Tensor, Tensor.detach, term)
            total, weight = total + share * term.loss.item(), weight + share
            yield term
        if self.passes:
            self._check_unchanged(examples, total / (weight or 1))
        elif not weight:
            raise InputError("data has no examples.")
        else:
            self._first_pass = (examples, total / weight)
        self.passes += 1

    def _evaluate(self, batch: Batch, weight: float, seed: int) -> Term:
        # A copy, since a model may work in place.
        inputs, targets = tree_map_only(Tensor, lambda t: t.detach().to(self._device, copy=True), batch[:2])
        # Dropout has to draw the same masks in every pass, or each product would be with another matrix.
        with forked_torch_random(self._model) as generators:
            for generator in generators:
                generator.manual_seed(seed)
            outputs = self._model(**inputs) if self._takes_keywords(inputs) else self._model(inputs)
        loss = self.loss_fn(outputs, targets)
        if not isinstance(loss, Tensor) or loss.numel() != 1:
            raise InputError(
                "loss_fn(outputs, targets) must return a tensor of one number, the batch's mean."
            )
        return Term(outputs, targets, loss.reshape(()), weight)

    def _takes_keywords(self, inputs: Any) -> bool:
        if not isinstance(inputs, dict):
            return False
        arguments = inspect.signature(self._model.forward).parameters
        return inputs.keys() <= arguments.keys() or len(arguments.keys() & inputs.keys()) > 1

    @torch.no_grad()
    def _check_mean(self, first: Term, second: Term) -> None:
        """Two batches' losses must average to their union's, or the answer would depend on the batching."""
        pairs = [(first.outputs, second.outputs), (first.targets, second.targets)]
        if not all(isinstance(a, Tensor) and a.ndim and a.shape[1:] == b.shape[1:] for a, b in pairs):
            return
        if len(first.outputs) != len(first.targets):
            return
        joint = self.loss_fn(*map(torch.cat, pairs)).item()
        total = first.weight * first.loss.item() + second.weight * second.loss.item()
        if _differ(joint, mean := total / (first.weight + second.weight)):
            raise InputError(
                f"loss_fn is not a mean over examples: two batches average {mean:.6g}, but give {joint:.6g} "
                "together. Divide by the number of examples, or pass all the data as one batch."
            )

    def _check_unchanged(self, examples: int, loss: float) -> None:
        first_examples, first_loss = self._first_pass
        if examples != first_examples:
            raise InputError(
                "the data changes between passes, so the loss has no one curvature. Turn off random "
                "augmentation, random sampling, and drop_last in a shuffled loader; or pass fixed tensors."
            )
        if _differ(loss, first_loss):
            raise InputError(
                f"the loss changes between passes over the same data ({first_loss:.6g}, then {loss:.6g}). "
                "With batch statistics or random layers it depends on the batches: use shuffle=False."
            )


def _denominator(loss_fn: LossFunction, batch: Batch) -> float:
    """What the batch's mean divides by. For torch's class losses, the weight of the labels counted."""
    targets = batch.targets
    by_label = isinstance(loss_fn, nn.CrossEntropyLoss | nn.NLLLoss)
    by_label |= loss_fn in (functional.cross_entropy, functional.nll_loss)
    if not isinstance(targets, Tensor):
        return batch.examples
    if not by_label or targets.is_floating_point():
        return targets.numel()
    counted = targets[targets != getattr(loss_fn, "ignore_index", -100)]
    weights = getattr(loss_fn, "weight", None)
    return len(counted) if weights is None else weights[counted.to(weights.device, torch.long)].sum().item()


def _differ(a: float, b: float) -> bool:
    """By more than rounding in float32 explains. NaN is left for the caller to report."""
    return abs(a - b) > 1e-4 * abs(a) + 1e-6
