"""Specs name their data source and their model as `module:function`, so that a job imports only its own."""

import sys
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

from infocurve.errors import InputError


def resolve(reference: str) -> Callable[..., Any]:
    """The function that `reference` names. Modules in the working folder are found too."""
    module, name = reference.split(":")
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        function: Callable[..., Any] = getattr(import_module(module), name)
    except (ImportError, AttributeError) as error:
        raise InputError(f"cannot import {reference}: {error}.") from error
    return function
