"""Whether a user's labels are classes or measurements."""

import numpy as np
from numpy.typing import NDArray

from infocurve import InputError

_FEW_CLASSES = 20
_LEAST_ROWS_A_CLASS = 3


def refuse_measurements(values: NDArray, rows: int, where: str) -> None:
    """Refuse distinct whole-numbered labels that may be measurements, where the config names no task.

    They are plainly classes only if they are few, or count up from 0 or 1 with some rows for each.
    """
    count_up = values.min() in (0, 1) and np.ptp(values) == len(values) - 1
    are_repeated = rows >= _LEAST_ROWS_A_CLASS * len(values)
    if len(values) > _FEW_CLASSES and not (count_up and are_repeated):
        raise InputError(
            f"{where} has {len(values):,} different numbers, from {values.min()} to {values.max()}. If they"
            " are measurements, set data.task: regression. If they name classes, set it to classification."
        )
