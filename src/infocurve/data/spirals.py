"""The spirals of the first paper's Section 5."""

import numpy as np
from numpy.typing import NDArray

from infocurve.data.dataset import Dataset, numbered
from infocurve.seeds import Stream, generator


def spiral_points(count: int, classes: int, random: np.random.Generator) -> tuple[NDArray, NDArray]:
    """x = (√a + b)(cos φ, sin φ) with φ = 2π(a + ỹ/K), a ~ U(0, 1), b ~ U(0, 0.1), and arms of equal size."""
    labels = np.arange(count) % classes
    a, b = random.random((count, 2)).T
    radius, angle = np.sqrt(a) + 0.1 * b, 2 * np.pi * (a + labels / classes)
    return np.stack([radius * np.cos(angle), radius * np.sin(angle)], axis=1).astype(np.float32), labels


def spirals(classes: int, train: int, test: int) -> Dataset:
    return Dataset(
        *spiral_points(train, classes, generator(Stream.DATA, 1)),
        *spiral_points(test, classes, generator(Stream.DATA, 2)),
        numbered(classes),
    )
