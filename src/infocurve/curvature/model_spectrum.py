"""The principal curvatures of any PyTorch model's loss."""

import math
import warnings
from collections.abc import Iterable
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any, Literal

import torch
from torch import Tensor, nn

from infocurve.curvature.batches import BATCH_SIZE, Batches
from infocurve.curvature.eigensolver import SCORES, VECTORS_PER_PAIR, Goal, Order, eigenpairs
from infocurve.curvature.isolation import twice_differentiable, undisturbed
from infocurve.curvature.mean_loss import LossFunction, MeanLoss
from infocurve.curvature.products import MATRICES, Curvature
from infocurve.errors import InputError

MOST_PAIRS = 1000
# Unless told otherwise, the search above a threshold stops at this many pairs, or at this much memory.
_USUAL_LIMIT, _USUAL_BYTES = 100, 4 * 2**30


class ConvergenceWarning(RuntimeWarning):
    """The eigenpairs returned are not those asked for, or not as accurate."""


@dataclass(frozen=True)
class Spectrum:
    values: Tensor  # (pairs,), in the order asked for
    vectors: Tensor  # (pairs, parameters), orthonormal, laid out as by `parameters_to_vector`
    residuals: Tensor  # ‖Hv − λv‖ for each pair
    converged: bool
    _block: Tensor = field(repr=False)  # the vectors and the next few, for a warm start


def spectrum(
    model: nn.Module,
    loss_fn: LossFunction,
    data: Any,
    k: int = 5,
    *,
    matrix: Literal["hessian", "fisher"] = "hessian",
    order: Order = "largest",
    above: float | None = None,
    limit: int | None = None,
    parameters: Iterable[Tensor | str] | None = None,
    start: Spectrum | None = None,
    training: bool = False,
    batch_size: int = BATCH_SIZE,
    tolerance: float = 1e-4,
    max_iterations: int = 300,
    seed: int = 0,
) -> Spectrum:
    """Eigenpairs of the Hessian or Fisher matrix of `loss_fn(model(inputs), targets)`, averaged over `data`.

    `data` is an `(inputs, targets)` pair, taken `batch_size` examples at a time, or a DataLoader. The result
    holds the first `k` pairs, and any more that are `above` a threshold, as long as at most `limit` are.
    Each residual is within `tolerance` of the largest |λ|, or else a `ConvergenceWarning` says so.
    The model, its gradients and the global random state are left as they were.

    >>> model = nn.Linear(2, 1, bias=False)
    >>> data = torch.tensor([[3.0, 0.0], [0.0, 1.0]]), torch.zeros(2, 1)
    >>> spectrum(model, nn.MSELoss(), data, k=2).values.round(decimals=3)
    tensor([9., 1.])
    """
    chosen = _choose(model, parameters)
    dimension = sum(parameter.numel() for parameter in chosen)
    if limit is None:
        affordable = _USUAL_BYTES // (VECTORS_PER_PAIR * dimension * chosen[0].element_size())
        limit = max(k, min(affordable, _USUAL_LIMIT))
    threshold = None if above is None else torch.tensor([above], dtype=torch.float64, device=chosen[0].device)
    batches = Batches(data, batch_size)
    # A single batch's graph is kept, so there is no pass over the data for a block's products to share.
    goal = Goal(k, order, threshold, limit, tolerance, max_iterations, parts=3 if batches.single else 1)
    _check(goal, matrix, dimension)
    if start is not None and (not isinstance(start, Spectrum) or start.vectors.shape[1] != dimension):
        raise InputError(
            f"start must be the Spectrum of an earlier call on the same {dimension:,} parameters."
        )

    with twice_differentiable(model, chosen), undisturbed(model, data, training):
        loss = MeanLoss(model, loss_fn, batches)
        curvature = Curvature(loss, chosen, matrix)
        rows = chosen[0].new_empty(0, dimension) if start is None else start._block.to(chosen[0])
        found = eigenpairs(lambda block, _: curvature(block[0])[None], rows[None], goal, seed)
        # A tiny model is solved in one pass, but it takes two to see that the data changes.
        if loss.passes == 1 and not loss.batches.fixed:
            loss.value()

    values, residuals, block = found.values[0], found.residuals[0], found.vectors[0]
    if found.crowded[0]:
        message = f"more than {limit} eigenvalues are above {above}, so only the first {k} are returned."
        warnings.warn(f"{message} Raise the threshold or the limit.", ConvergenceWarning, stacklevel=2)
    elif not found.converged[0]:
        message = f"the eigenvalues have not converged to {tolerance:g} in {max_iterations} iterations."
        warnings.warn(f"{message} Raise max_iterations or tolerance.", ConvergenceWarning, stacklevel=2)
    return Spectrum(values, block[: len(values)], residuals, bool(found.converged[0]), block)


def _choose(model: nn.Module, parameters: Iterable[Tensor | str] | None) -> list[Tensor]:
    """The parameters given, or else the trainable ones. Each counts once, however often it is tied."""
    if not isinstance(model, nn.Module):
        raise InputError(f"model must be a torch.nn.Module, not a {type(model).__name__}.")
    known: dict[Tensor | str, Tensor] = {parameter: parameter for parameter in model.parameters()}
    if parameters is None:
        parameters = [parameter for parameter in known.values() if parameter.requires_grad]
    known.update(model.named_parameters(remove_duplicate=False))
    wanted = [parameters] if isinstance(parameters, Tensor | str) else list(parameters)
    for entry in wanted:
        if entry not in known:
            shown = repr(entry) if isinstance(entry, str) else f"a {type(entry).__name__} in parameters"
            raise InputError(f"{shown} is not one of the model's parameters: see model.named_parameters().")
    if not (chosen := list(dict.fromkeys(known[entry] for entry in wanted))):
        raise InputError(
            "there are no parameters to differentiate. Unfreeze some, or name them in parameters."
        )
    kinds = {(parameter.dtype, parameter.device) for parameter in chosen}
    if len(kinds) > 1 or chosen[0].dtype not in (torch.float32, torch.float64):
        found = ", ".join(sorted(f"{dtype} on {device}" for dtype, device in kinds))
        raise InputError(f"the parameters must be all float32 or all float64, on one device (found {found}).")
    return chosen


def _check(goal: Goal, matrix: str, dimension: int) -> None:
    for name, value, choices in (("matrix", matrix, MATRICES), ("order", goal.order, SCORES)):
        if value not in choices:
            raise InputError(f"{name} must be one of {', '.join(choices)}, not {value!r}.")
    fewest = 1 if goal.above is None else 0
    if not isinstance(goal.k, Integral) or not fewest <= goal.k <= min(dimension, MOST_PAIRS):
        most = f"the {dimension} parameters" if dimension < MOST_PAIRS else MOST_PAIRS
        raise InputError(f"k must be a whole number from {fewest} to {most}, not {goal.k}.")
    if not 0 <= goal.limit <= MOST_PAIRS:
        raise InputError(f"limit must be from 0 to {MOST_PAIRS}, not {goal.limit}.")
    if goal.above is not None and (goal.order == "smallest" or math.isnan(goal.above)):
        raise InputError("above must be a number, and goes with the order 'largest' or 'magnitude'.")
    if not 0 < goal.tolerance < 1:
        raise InputError(f"tolerance must be between 0 and 1, not {goal.tolerance}.")
    if goal.max_iterations < 1:
        raise InputError(f"max_iterations must be at least 1, not {goal.max_iterations}.")
