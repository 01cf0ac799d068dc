"""A run's model, from its spec and its seed."""

import inspect
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from infocurve.errors import InputError
from infocurve.importing import resolve
from infocurve.seeds import Stream, seed


def build(model: Mapping[str, Any], run: int, **facts: Any) -> Any:
    """Call the factory on the CPU under the run's seed, with those `facts` that it has a parameter for."""
    factory = resolve(model["factory"])
    signature = inspect.signature(factory)
    arguments = {name: fact for name, fact in facts.items() if name in signature.parameters} | model["args"]
    torch.manual_seed(seed(Stream.WEIGHTS, run))
    try:
        module = factory(**arguments)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{model['factory']} cannot be built from {arguments}: {error}") from error
    if not isinstance(module, nn.Module):
        raise InputError(f"{model['factory']} must return a torch.nn.Module, not {type(module).__name__}.")
    return module


@torch.no_grad()
def check_classifier(module: nn.Module, x: Tensor, classes: int) -> None:
    """Try it on a few inputs. That also gives a lazy layer its weights."""
    try:
        logits = module.eval()(x)
    except (RuntimeError, ValueError, AssertionError) as error:
        raise InputError(
            f"the model cannot take inputs of shape {tuple(x.shape[1:])}: {error}. For images,"
            " data.channels and data.size set that shape."
        ) from error
    if getattr(logits, "shape", None) != (len(x), classes):
        got = tuple(logits.shape[1:]) if isinstance(logits, Tensor) else type(logits).__name__
        raise InputError(
            f"the model must return {classes} logits, one for each class, but returns {got}."
            f" For torchvision's, set model.args: {{num_classes: {classes}}}."
        )
