"""How neural networks learn under label noise: the information plane and the curvature of the loss."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from infocurve import curvature
    from infocurve.label_errors.auditing import audit
    from infocurve.label_errors.result import Audit
    from infocurve.logs.recorder import Recorder
    from infocurve.pipeline.location import snakefile
    from infocurve.plane.notebook import describe, plot_plane, trajectory
    from infocurve.studies.logged_runs import judge
    from infocurve.training.trained import load_model

__all__ = [
    "Audit",
    "InputError",
    "Recorder",
    "audit",
    "curvature",
    "describe",
    "judge",
    "load_model",
    "plot_plane",
    "snakefile",
    "trajectory",
]


class InputError(ValueError):
    """A file, argument or setting that cannot be used. The message names the cause and the cure."""


# Loaded on first use: importing torch takes seconds, and most uses never need it.
_HOMES = {
    "Recorder": "infocurve.logs.recorder",
    "snakefile": "infocurve.pipeline.location",
    "audit": "infocurve.label_errors.auditing",
    "Audit": "infocurve.label_errors.result",
    "judge": "infocurve.studies.logged_runs",
    "load_model": "infocurve.training.trained",
    **dict.fromkeys(("describe", "plot_plane", "trajectory"), "infocurve.plane.notebook"),
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version(__name__)
    if name in ("curvature", "huggingface", "lightning"):
        return import_module(f"infocurve.{name}")
    if name in _HOMES:
        return getattr(import_module(_HOMES[name]), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
