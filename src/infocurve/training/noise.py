"""Label noise. A run's noisy labels depend on its seed alone."""

from collections.abc import Iterable
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from infocurve.section import Section, Share
from infocurve.seeds import Stream, generator


class Symmetric(Section):
    kind: Literal["symmetric"] = "symmetric"
    rate: Share

    def labels(self, clean: NDArray, classes: int, stream: Stream, runs: Iterable[int]) -> NDArray[np.int16]:
        """(runs, examples). In a run, the labels flipped at one rate are among those at a higher rate."""
        return np.stack([self.corrupt(clean, classes, generator(stream, run)) for run in runs])

    def corrupt(self, clean: NDArray, classes: int, random: np.random.Generator) -> NDArray[np.int16]:
        """y = ỹ ⊕ z, with P(z = 0) = 1 − p and the other K − 1 values of z equally likely."""
        flipped = random.random(len(clean)) < self.rate
        shift = random.integers(1, classes, len(clean))
        return ((clean + flipped * shift) % classes).astype(np.int16)
