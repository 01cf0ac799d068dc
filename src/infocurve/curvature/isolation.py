"""Measure a model in the middle of its training, and leave no trace on that training."""

import random
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from infocurve.curvature.convolution import convolve
from infocurve.curvature.pooling import max_pool

# The same functions as these layers' own, with cheaper second derivatives.
_FASTER: dict[type, Callable[..., Tensor]] = {nn.Conv2d: convolve, nn.MaxPool2d: max_pool}


@contextmanager
def undisturbed(model: nn.Module, data: Any, training: bool = False) -> Iterator[None]:
    """Put the model in a mode, then restore its modes and buffers, and every random state drawn on."""
    with ExitStack() as stack:
        stack.enter_context(forked_torch_random(model))
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())  # noqa: NPY002
        for owner in (data, getattr(data, "sampler", None)):
            if isinstance(generator := getattr(owner, "generator", None), torch.Generator):
                stack.callback(generator.set_state, generator.get_state())
        for module in model.modules():
            # Not `train()`, which some layers override to merge or unmerge their weights.
            _swap(stack, module, "training", training)
            # Copies take the updates: writing the old values back would spoil a pending backward pass.
            for name, buffer in list(module.named_buffers(recurse=False)):
                _swap(stack, module, name, buffer.clone())
            if isinstance(module, nn.Embedding) and module.max_norm is not None:
                # Its forward pass rescales the weights in place.
                _swap(stack, module.weight, "data", module.weight.data.clone())
        yield


@contextmanager
def forked_torch_random(model: nn.Module) -> Iterator[list[torch.Generator]]:
    """Yield the global generators that the model draws on, and restore them afterwards."""
    gpus = {parameter.device.index for parameter in model.parameters() if parameter.is_cuda}
    with torch.random.fork_rng(gpus, device_type="cuda"):
        yield [torch.default_generator, *(torch.cuda.default_generators[gpu] for gpu in gpus)]


@contextmanager
def twice_differentiable(model: nn.Module, parameters: Collection[Tensor]) -> Iterator[None]:
    """Record gradients for just these parameters, through kernels that have accurate second derivatives."""
    backends: Any = torch.backends
    chosen = set(parameters)
    with ExitStack() as stack:
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        for parameter in model.parameters():
            _swap(stack, parameter, "requires_grad", parameter in chosen)
        # The fused kernels for attention and for recurrent layers have no second derivative.
        stack.enter_context(sdpa_kernel(SDPBackend.MATH))
        if any(isinstance(module, nn.RNNBase) for module in model.modules()):
            _swap(stack, backends.cudnn, "enabled", False)
        # Nor has compiled code. Where the compiler isn't loaded there is none, and loading it takes seconds.
        if "torch._dynamo" in sys.modules:
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        # Autocast and TensorFloat-32 keep three digits, fewer than the eigenvalues are asked for.
        for device_type in {parameter.device.type for parameter in parameters}:
            stack.enter_context(torch.autocast(device_type, enabled=False))
        for backend in (backends.cuda.matmul, backends.cudnn.conv, backends.mkldnn.matmul):
            _swap(stack, backend, "fp32_precision", "ieee")
        for layer in model.modules():
            if type(layer) in _FASTER and "forward" not in vars(layer):
                vars(layer)["forward"] = partial(_FASTER[type(layer)], layer)
                stack.callback(delattr, layer, "forward")
        yield


def _swap(stack: ExitStack, owner: object, name: str, value: object) -> None:
    stack.callback(setattr, owner, name, getattr(owner, name))
    setattr(owner, name, value)
