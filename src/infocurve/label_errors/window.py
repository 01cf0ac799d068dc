"""When a run knows the classes, and has not yet learnt the wrong labels.

A network first learns what the classes have in common, and only later each label by heart. Its agreement with
the labels therefore rises twice, and pauses between (Arpit et al. 2017).
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import logit

# Gains in the log-odds of agreement, for each doubling of the training time.
PAUSE, SAME = 0.4, 0.02
FITTED = 0.97


@dataclass(frozen=True)
class Window:
    """Places in a run's list of steps."""

    pause: range  # where the noise is measured
    early: range  # where the examples are ranked
    still_learning: bool  # the pause may lie beyond the run's end


def find_window(steps: ArrayLike, agreement: ArrayLike, classes: int) -> Window:
    """The first doubling of the training time over which the agreement gains less than over later ones.

    >>> find_window(range(10), [0.4, 0.7, 0.74, 0.75, 0.77, 0.8, 0.85, 0.9, 0.95, 0.99], classes=10).pause
    range(1, 4)
    """
    time = _time(np.asarray(steps, np.float64))
    above_chance = np.clip((np.asarray(agreement) - 1 / classes) / (1 - 1 / classes), 1e-3, 1 - 1e-3)
    doubled = logit(np.interp(np.log(2 * time), np.log(time), above_chance))
    gain = doubled - logit(above_chance)
    # The agreement also stands still before the run has learnt anything, and once it has learnt everything.
    inside = (2 * time <= time[-1]) & (above_chance >= above_chance.max() / 4)
    starts = np.flatnonzero(inside & (doubled < logit(FITTED)))
    if len(starts):
        later = gain[starts[np.minimum(np.searchsorted(time[starts], 1.5 * time[starts]), len(starts) - 1)]]
        pauses = starts[(gain[starts] < PAUSE) & (later > gain[starts] - SAME)]
        start = pauses[0] if len(pauses) else starts[gain[starts].argmin()]
        still_learning = start == starts[-1] and gain[start] >= PAUSE and above_chance[-1] < FITTED
    else:
        start, still_learning = (above_chance >= above_chance.max() / 2).argmax(), above_chance[-1] < FITTED
    pause_end, early_end = np.searchsorted(time, [2 * time[start], 6 * time[start]], side="right")
    return Window(range(start, pause_end), range(early_end), bool(still_learning))


def _time(steps: NDArray[np.float64]) -> NDArray[np.float64]:
    """Epochs may be numbered from 0 or from 1, and are a logarithm's argument."""
    if steps[0] > 0:
        return steps
    return steps - steps[0] + (steps[1] - steps[0] if len(steps) > 1 else 1)
