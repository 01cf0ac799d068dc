"""Numba's options, and its cache on disk, made to notice an edit to any file that a function draws on."""

import ast
import hashlib
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
import torch
from numba.core.caching import FunctionCache

# Sums may be reordered, but NaN and infinity keep their meaning: a diverged run has to show. Without Numba's
# runtime (`_nrt`) a loop cannot allocate, and spends no time on counting references to views.
OPTIONS: dict[str, Any] = {"fastmath": {"contract", "reassoc", "nsz"}, "error_model": "numpy", "_nrt": False}
# For what only loops call: wrappers for Python and C would be compiled in vain.
INLINED: dict[str, Any] = {
    "forceinline": True,
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
    "_nrt": False,
}


class _OptionalCache(FunctionCache):
    """Numba's cache, but a full quota or an unreadable file costs only the time to compile."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        with suppress(OSError):
            return super().load_overload(sig, target_context)
        return None

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError):
            super().save_overload(sig, data)


def cached(function: Callable[..., Any]) -> Any:
    """Compile the function when it is first called, and keep its machine code on disk if there is a place.

    Numba watches the function's own file alone, although it inlines code and constants from others. It names
    the kept code after the function, so the name gets a digest of them all, and of the width of vectors.
    """
    sources = sorted(map(_source, _drawn_on(function.__module__, set())))
    digest = hashlib.sha256(repr([sources, torch.backends.cpu.get_cpu_capability()]).encode())
    function.__qualname__ += f"_{digest.hexdigest()[:16]}"
    compiled = numba.njit(**OPTIONS)(function)
    with suppress(RuntimeError):  # neither the package's folder nor the home folder can be written
        compiled._cache = _OptionalCache(function)  # in place of the one that `cache=True` would set
    return compiled


def _drawn_on(module: str, found: set[str]) -> set[str]:
    """Add the module to `found`, with those of its package that it imports, directly or not."""
    found.add(module)
    for name in _imports(module):
        if name not in found and name in sys.modules and name.split(".")[0] == module.split(".")[0]:
            _drawn_on(name, found)
    return found


def _imports(module: str) -> Iterator[str]:
    for node in _top_level(module):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (str(node.module), *(f"{node.module}.{alias.name}" for alias in node.names))


@cache
def _top_level(module: str) -> list[ast.stmt]:
    return ast.parse(_source(module)).body


@cache
def _source(module: str) -> bytes:
    return Path(str(sys.modules[module].__file__)).read_bytes()
