"""Symmetric label noise."""

import numpy as np
from numpy.typing import NDArray

from infocurve.seeds import Stream, generator


def corrupt(clean: NDArray, classes: int, noise: float, random: np.random.Generator) -> NDArray[np.int16]:
    """y = ỹ ⊕ z, with P(z = 0) = 1 − p and the other K − 1 values of z equally likely."""
    flipped = random.random(len(clean)) < noise
    shift = random.integers(1, classes, len(clean))
    return ((clean + flipped * shift) % classes).astype(np.int16)


def noisy_labels(
    clean: NDArray, classes: int, noise: float, stream: Stream, runs: range
) -> NDArray[np.int16]:
    """(runs, examples). Within a run, the labels flipped at one p are among those flipped at a higher p."""
    return np.stack([corrupt(clean, classes, noise, generator(stream, run)) for run in runs])
