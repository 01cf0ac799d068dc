"""The noise as a run has shown it so far, and whether to stop."""

from dataclasses import astuple, dataclass

import numpy as np
from numpy.typing import ArrayLike

from infocurve.label_errors.noise import beliefs, check_classes, estimate_noise
from infocurve.label_errors.window import find_window
from infocurve.logs.shortlist import Shortlist

# No classifier is sure of every class, so at its best it leaves some of the labels' information unlearnt.
UNLEARNT = 0.05
LEAST_INFORMATION = 0.01


@dataclass(frozen=True)
class _Look:
    agreement: float
    rate: float
    low: float
    entropy: float
    information: float

    @property
    def shows_noise(self) -> bool:
        """Not if the labels may all be right, nor before anything has been learnt."""
        return self.low > self.rate / 10 and self.information > LEAST_INFORMATION


class NoiseWatch:
    """Takes a look at the whole training set now and then. The examples may come in any order each time."""

    def __init__(self) -> None:
        self.rate, self.floor = 0.0, 0.0
        self.step: int | None = None  # the first at which the loss was at the floor
        self._looks: dict[int, _Look] = {}
        self._classes = 2

    def see(self, step: int, examples: Shortlist) -> None:
        self._classes = max(self._classes, int(examples.classes.max()) + 1)
        check_classes(self._classes)
        labels = examples.labels
        noise = estimate_noise(beliefs(labels, [(slice(None), examples)], blind=True), self._classes)
        # A step that comes again, as after a restart from a checkpoint, begins another history.
        self._looks = {earlier: look for earlier, look in self._looks.items() if earlier < step}
        agreeing = float(np.mean(examples.predictions == labels))
        self._looks[step] = _Look(agreeing, noise.rate, noise.low, noise.entropy, noise.information)
        looks = np.array([astuple(look) for look in self._looks.values()])
        pause = find_window(list(self._looks), looks[:, 0], self._classes).pause
        typical = _Look(*looks[pause].mean(0).tolist())
        shown = typical.shows_noise and _Look(*looks[pause[-1]]).shows_noise
        self.rate, self.floor = typical.rate, shown * (typical.entropy + UNLEARNT * typical.information)
        if self.step is None or self.step >= step:
            self.step = step if shown and examples.loss <= self.floor else None


def label_wave(changes: ArrayLike, mean_of: int = 3, patience: int = 5) -> int:
    """The epoch that Label Wave keeps (Yuan, Feng and Liu 2024), counted from 0.

    `changes[t]` is how many training predictions differ between epochs t and t + 1. The choice is the first
    minimum of their moving mean that stands for `patience` epochs.

    >>> label_wave([9, 5, 3, 4, 6, 7, 1], mean_of=1, patience=2)
    3
    """
    changes = np.asarray(changes)
    if len(changes) < mean_of:
        return len(changes)
    means, least = np.convolve(changes, np.ones(mean_of), "valid"), 0
    for epoch, mean in enumerate(means):
        if epoch - least <= patience and mean < means[least]:
            least = epoch
    return least + mean_of
