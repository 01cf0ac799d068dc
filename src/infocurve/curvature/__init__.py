"""The curvature of a loss, and when to stop training.

Names are imported on first use, so that what needs only numpy never waits for torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from infocurve.curvature.entropy import submanifold_entropy
    from infocurve.curvature.floors import classification_floor, regression_floor
    from infocurve.curvature.model_spectrum import ConvergenceWarning, Spectrum, spectrum
    from infocurve.curvature.stopping_rule import StoppingRule
    from infocurve.curvature.tracker import Tracker

__all__ = [
    "ConvergenceWarning",
    "Spectrum",
    "StoppingRule",
    "Tracker",
    "classification_floor",
    "regression_floor",
    "spectrum",
    "submanifold_entropy",
]

_MODULES = {
    "ConvergenceWarning": "model_spectrum",
    "Spectrum": "model_spectrum",
    "StoppingRule": "stopping_rule",
    "Tracker": "tracker",
    "classification_floor": "floors",
    "regression_floor": "floors",
    "spectrum": "model_spectrum",
    "submanifold_entropy": "entropy",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
