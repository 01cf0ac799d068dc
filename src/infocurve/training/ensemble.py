"""A block of tiny classifiers, trained as one."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from infocurve.models.stacked import StackedMlp

_FEW_FEATURES = 4
_CHUNK_VALUES = 2**18  # of one layer's activations during evaluation, so that they stay in cache
_FEW_WEIGHTS = 2_000  # above this, a batched matrix product beats the compiled loops


def ensemble(members: Sequence[nn.Sequential], inputs: Tensor) -> "Ensemble":
    """Whichever is faster for this net on this device."""
    small = sum(parameter.numel() for parameter in members[0].parameters()) <= _FEW_WEIGHTS
    return (CompiledEnsemble if small and inputs.is_cpu else Ensemble)(members, inputs)


class Ensemble:
    """Each layer is one batched product for all the runs, on any device."""

    def __init__(self, members: Sequence[nn.Sequential], inputs: Tensor) -> None:
        self._stack = StackedMlp(members, inputs.device, inputs.dtype)
        self.parameters, self.gradient = self._stack.parameters, self._stack.gradient
        self._runs, self._inputs = len(members), inputs.flatten(1)
        self._minus_one = inputs.new_full((), -1)
        widest = max(layer.weight.shape[1] for layer in self._stack.layers)
        self.chunk = max(128, _CHUNK_VALUES // (self._runs * widest))

    @torch.inference_mode()
    def backward(self, rows: Tensor, labels: Tensor) -> None:
        activations = self._stack.forward(self._fetch(rows))
        # The cross-entropy's derivative by the logits: softmax − one-hot.
        delta, labels = activations[-1].softmax(dim=1), labels[:, None]
        delta.scatter_add_(1, labels, self._minus_one.expand(labels.shape))
        self._stack.backward(activations, delta)
        self.gradient /= rows.shape[1]

    def logits(self, x: Tensor) -> Tensor:
        return self._stack.forward(x.flatten(1).T.expand(self._runs, -1, -1))[-1]

    def tensors(self) -> dict[str, Tensor]:
        return self._stack.tensors

    def _fetch(self, rows: Tensor) -> Tensor:
        """(runs, features, batch). Copying row by row pays only when the rows are long."""
        features = self._inputs.shape[1]
        if features > _FEW_FEATURES:
            return self._inputs.index_select(0, rows.flatten()).unflatten(0, rows.shape).mT
        return self._inputs.T.expand(self._runs, -1, -1).gather(2, rows[:, None].expand(-1, features, -1))


class CompiledEnsemble(Ensemble):
    """The same gradient from compiled loops, one run after another, on a CPU."""

    def __init__(self, members: Sequence[nn.Sequential], inputs: Tensor) -> None:
        from infocurve.models import compiled

        super().__init__(members, inputs)
        codes: dict[type | None, int] = {
            None: compiled.LINEAR,
            nn.Tanh: compiled.TANH,
            nn.Sigmoid: compiled.SIGMOID,
            nn.ReLU: compiled.RELU,
        }
        layers, first_output = np.zeros(len(self._stack.layers), compiled.LAYER), 0
        for depth, layer in enumerate(self._stack.layers):
            _, outputs, fan_in = layer.weight.shape
            first_output += fan_in
            places = layer.weight.storage_offset(), layer.bias.storage_offset()
            layers[depth] = fan_in, outputs, codes[layer.activation], first_output, *places
        arrays = self.gradient.numpy(), self.parameters.numpy(), layers, self._inputs.contiguous().numpy()
        self._fill_gradient = partial(compiled.cross_entropy_gradient, *arrays)

    def backward(self, rows: Tensor, labels: Tensor) -> None:
        self._fill_gradient(rows.numpy(), labels.numpy())
