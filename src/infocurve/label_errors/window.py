"""When a run knows the classes, and has not yet learnt the wrong labels.

A network first learns what the classes have in common, and only later each label by heart. Its loss
therefore falls twice, and pauses between (Arpit et al. 2017).
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import entr, logit

# Gains in the log-odds of what is learnt, as the training time doubles. At first it is ln 2 or more.
PAUSE, SAME = 0.5, 0.02
HORIZON = 2.5  # a pause gains no more than any doubling that starts up to this many times as late
LEAST, FITTED = 0.01, 0.95


@dataclass(frozen=True)
class Window:
    """Places in a run's list of steps."""

    pause: range  # where the noise is measured
    early: range  # where the examples are ranked
    found: bool  # or else `pause` is only the nearest thing to one
    still_learning: bool  # the pause may lie beyond the run's end


def learnt(labels: NDArray, loss: float) -> float:
    """The share of the labels' entropy that a model with this cross-entropy explains."""
    return float(1 - loss / max(entr(np.bincount(labels) / len(labels)).sum(), 1e-9))


def find_window(steps: ArrayLike, explained: ArrayLike) -> Window:
    """The first doubling of the training time over which what is `learnt` gains less than over the next few.

    >>> find_window(range(10), [0.2, 0.4, 0.44, 0.45, 0.47, 0.5, 0.6, 0.7, 0.8, 0.9]).pause
    range(1, 4)
    """
    time, share = _time(np.asarray(steps, np.float64)), np.clip(explained, LEAST, 1 - 1e-3)
    doubled = np.interp(np.log(2 * time), np.log(time), share)
    gain = logit(doubled) - logit(share)
    # The loss also stands still before the run has learnt anything, and once it has learnt everything.
    starts = np.flatnonzero((2 * time <= time[-1]) & (share > LEAST) & (doubled < FITTED))
    if len(starts):
        horizons = np.searchsorted(time[starts], HORIZON * time[starts], side="right")
        least = np.array([gain[starts[first:last]].min() for first, last in enumerate(horizons)])
        pauses = starts[(gain[starts] < PAUSE) & (gain[starts] < least + SAME)]
        start = pauses[0] if len(pauses) else starts[gain[starts].argmin()]
        still_learning = start == starts[-1] and gain[start] >= PAUSE and share[-1] < FITTED
    else:
        start, still_learning = (share >= share.max() / 2).argmax(), share[-1] < FITTED
    found = bool(start in starts and gain[start] < PAUSE)
    pause_end, early_end = np.searchsorted(time, [2 * time[start], 6 * time[start]], side="right")
    return Window(range(start, pause_end), range(early_end), found, bool(still_learning))


def _time(steps: NDArray[np.float64]) -> NDArray[np.float64]:
    """Epochs may be numbered from 0 or from 1, and are a logarithm's argument."""
    if steps[0] > 0:
        return steps
    return steps - steps[0] + (steps[1] - steps[0] if len(steps) > 1 else 1)
