"""Products of a model's Hessian or Fisher matrix with a block of vectors, by automatic differentiation."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_unflatten

from infocurve.curvature.mean_loss import LossFunction, MeanLoss, Term
from infocurve.errors import InputError

# One batch's matrix, applied to a vector that is held as one tensor per parameter.
Product = Callable[[Sequence[Tensor]], Sequence[Tensor]]


def hessian(term: Term, loss_fn: LossFunction, parameters: Sequence[Tensor]) -> Product:
    """Hv = ∇(∇L · v)."""
    gradient = _differentiable_gradient(term.loss, parameters)
    return lambda vector: _gradient(_dot(gradient, vector), parameters)


def fisher(term: Term, loss_fn: LossFunction, parameters: Sequence[Tensor]) -> Product:
    """Gv = Jᵀ ∇²ℓ J v, with J the Jacobian of the outputs and ℓ the loss as a function of them."""
    leaves, structure = tree_flatten(term.outputs)
    outputs = [leaf for leaf in leaves if isinstance(leaf, Tensor) and leaf.requires_grad]
    free = {id(output): output.detach().requires_grad_() for output in outputs}
    outputs = list({id(output): output for output in outputs}.values())
    if not outputs:
        raise InputError("the Fisher matrix needs outputs that are tensors, or tuples or dicts of them.")
    loss = loss_fn(tree_unflatten([free.get(id(leaf), leaf) for leaf in leaves], structure), term.targets)
    slopes = _differentiable_gradient(loss.reshape(()), list(free.values()))
    # Jᵀu is linear in u, so differentiating it in u gives Jv without forward mode, which many layers lack.
    dummies = [torch.zeros_like(output, requires_grad=True) for output in outputs]
    pulled_back = _differentiable_gradient(_dot(outputs, dummies), parameters)

    def product(vector: Sequence[Tensor]) -> Sequence[Tensor]:
        pushed = _gradient(_dot(pulled_back, vector), dummies)
        curved = _gradient(_dot(slopes, pushed), list(free.values()))
        return _gradient(_dot(outputs, curved), parameters)

    return product


MATRICES = {"hessian": hessian, "fisher": fisher}


class Curvature:
    """The matrix of the mean loss. A pass holds one batch's graph at a time, for the whole block."""

    def __init__(self, loss: MeanLoss, parameters: Sequence[Tensor], matrix: str) -> None:
        self._loss, self._parameters, self._matrix = loss, parameters, MATRICES[matrix]
        self._kept = list(self._products()) if loss.batches.single else None

    def __call__(self, vectors: Tensor) -> Tensor:
        """The products with the rows of `vectors`."""
        images, total = torch.zeros_like(vectors), 0.0
        for weight, product in self._kept or self._products():
            total += weight
            for vector, image in zip(vectors, images, strict=True):
                for part, term in zip(self._shaped(image), product(self._shaped(vector)), strict=True):
                    part.add_(term, alpha=weight)
        # The extremes show any NaN or infinity, without a mask as large as the block.
        if not torch.stack(images.aminmax()).isfinite().all():
            raise InputError("the loss's curvature is not finite. Look for NaN in the weights and the data.")
        return images.div_(total)

    def _products(self) -> Iterator[tuple[float, Product]]:
        for term in self._loss:
            yield term.weight, self._matrix(term, self._loss.loss_fn, self._parameters)

    def _shaped(self, flat: Tensor) -> list[Tensor]:
        parts = flat.split([parameter.numel() for parameter in self._parameters])
        return [part.view(parameter.shape) for part, parameter in zip(parts, self._parameters, strict=True)]


def _dot(left: Iterable[Tensor], right: Iterable[Tensor]) -> Tensor:
    return torch.stack([(a * b).sum() for a, b in zip(left, right, strict=True)]).sum()


def _gradient(value: Tensor, inputs: Sequence[Tensor], create_graph: bool = False) -> Sequence[Tensor]:
    """Zero for the inputs that `value` doesn't depend on."""
    if not value.requires_grad:
        return [torch.zeros_like(part) for part in inputs]
    try:
        return torch.autograd.grad(
            value, inputs, retain_graph=True, create_graph=create_graph, materialize_grads=True
        )
    except RuntimeError as error:
        if "not implemented" not in str(error):
            raise
        raise InputError(f"the model or the loss cannot be differentiated twice: {error}") from error


def _differentiable_gradient(value: Tensor, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
    """Autograd would take a function marked `once_differentiable` to have no curvature, so it is refused."""
    gradient = _gradient(value, inputs, create_graph=True)
    waiting = [part.grad_fn for part in gradient]
    seen = set()
    while waiting:
        if (node := waiting.pop()) is None or node in seen:
            continue
        if node.name() == "torch::autograd::Error":
            raise InputError(
                "the model or the loss cannot be differentiated twice: it is once_differentiable."
            )
        seen.add(node)
        waiting += [following for following, _ in node.next_functions]
    return gradient
