"""The curvature of a loss, and when to stop training.

Names are imported on first use, so that what needs only numpy never waits for torch.
"""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from infocurve.curvature.entropy import submanifold_entropy
    from infocurve.curvature.estimates import (
        ConvergenceWarning,
        Density,
        Estimate,
        density,
        log_determinant,
        trace,
    )
    from infocurve.curvature.floors import classification_floor, regression_floor
    from infocurve.curvature.matrix import operator
    from infocurve.curvature.model_spectrum import Spectrum, layer_spectra, spectrum
    from infocurve.curvature.stopping_rule import StoppingRule
    from infocurve.curvature.tracker import Tracker

__all__ = [
    "ConvergenceWarning",
    "Density",
    "Estimate",
    "Spectrum",
    "StoppingRule",
    "Tracker",
    "classification_floor",
    "density",
    "layer_spectra",
    "log_determinant",
    "operator",
    "regression_floor",
    "spectrum",
    "submanifold_entropy",
    "trace",
]


def __getattr__(name: str) -> Any:
    match name:
        case "submanifold_entropy":
            from infocurve.curvature import entropy as home
        case "classification_floor" | "regression_floor":
            from infocurve.curvature import floors as home  # type: ignore[no-redef]
        case "ConvergenceWarning" | "Density" | "Estimate" | "density" | "log_determinant" | "trace":
            from infocurve.curvature import estimates as home  # type: ignore[no-redef]
        case "operator":
            from infocurve.curvature import matrix as home  # type: ignore[no-redef]
        case "Spectrum" | "layer_spectra" | "spectrum":
            from infocurve.curvature import model_spectrum as home  # type: ignore[no-redef]
        case "StoppingRule":
            from infocurve.curvature import stopping_rule as home  # type: ignore[no-redef]
        case "Tracker":
            from infocurve.curvature import tracker as home  # type: ignore[no-redef]
        case _:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(home, name)
