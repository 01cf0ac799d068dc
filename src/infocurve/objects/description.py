"""What objects hold, as facts that can be compared and hashed."""

import hashlib
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from infocurve import InputError
from infocurve.objects.contents import is_array, is_atom
from infocurve.objects.walker import Atoms, Reached, walk
from infocurve.settings.user_code import without_folders

_MODULE_PLUMBING = frozenset(f".{name}" for name in vars(nn.Module()))


class Undescribable(InputError):
    """An object gives no account of what it holds."""


def describe(
    roots: Mapping[str, Any], names: Mapping[int, Any] | None = None, packages: Collection[str] = ()
) -> dict[str, str]:
    """Return a fact for each value within reach of the roots, by its path from them.

    An object whose id is among the `names` is known by that name alone.
    """
    names = names or {}
    reached = list(walk(roots, names, packages))
    paths = {id(each.value): each.path for each in reached}

    def fact(value: Any) -> str:
        if is_atom(value) or type(value) is Atoms:
            return _digest(without_folders(repr(value)).encode())
        return f"as {names[id(value)] if id(value) in names else paths[id(value)]}"

    facts = {name: fact(root) for name, root in roots.items()}
    for each in reached:
        if each.contents.is_opaque and not _is_left_out_by_its_holder(each):
            raise Undescribable(
                f"{each.path} is a {each.contents.kind}, which does not tell what it holds, so a change in it"
                " would go unnoticed. Keep what you read from it in its place. If it decides no result, leave"
                " it out in its holder's __getstate__."
            )
        if not _is_unused_plumbing(each):
            values = _values_digest(each.value) if is_array(each.value) else ""
            facts[each.path] = f"{each.contents.kind} {values}"
            for step, part in each.parts:
                if paths.get(id(part)) != each.path + step:
                    facts[each.path + step] = fact(part)
    return {without_folders(path): without_folders(said) for path, said in facts.items()}


def _is_left_out_by_its_holder(reached: Reached) -> bool:
    while holder := reached.holder:
        with suppress(Exception):
            state = holder.value.__getstate__()
            is_attribute = any(each is reached.value for each in holder.contents.attributes.values())
            if is_attribute and not any(each is reached.value for each in state.values()):
                return True
        reached = holder
    return False


def _is_unused_plumbing(reached: Reached) -> bool:
    """Return whether it is one of a module's empty tables of hooks, which each PyTorch has more of."""
    holder = reached.holder
    if not holder or reached.contents.items is None or reached.contents.items:
        return False
    return isinstance(holder.value, nn.Module) and reached.path[len(holder.path) :] in _MODULE_PLUMBING


def _values_digest(array: Tensor | np.ndarray) -> str:
    if isinstance(array, np.ndarray):
        flat = np.ascontiguousarray(array).reshape(-1)
        return f"{array.dtype} {array.shape} {_digest(flat.view(np.uint8).data if flat.nbytes else b'')}"
    if nn.parameter.is_lazy(array) or array.is_meta:
        return "without values"
    dense = array.detach().cpu().to_dense().resolve_conj().resolve_neg()
    dense = dense.dequantize() if dense.is_quantized else dense
    flat = dense.flatten().clone(memory_format=torch.contiguous_format).view(torch.uint8).numpy()
    return f"{array.dtype} {tuple(array.shape)} {_digest(flat.data)}"


def _digest(data: bytes | memoryview) -> str:
    """Return short data as it is, and else its hash."""
    return repr(bytes(data)) if len(data) <= 32 else hashlib.sha256(data).hexdigest()
