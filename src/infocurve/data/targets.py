"""What a regression is to fit: a user's measurements, or a teacher's noisy outputs."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from infocurve.data.dataset import NO_CLASSES, Dataset
from infocurve.data.kinds import Teachers
from infocurve.data.teacher import Teacher, orthogonal_array


@dataclass(frozen=True)
class Targets:
    """A data set without classes. A network fits (target − `mean`) / `deviation`."""

    dataset: Dataset
    mean: float
    deviation: float
    variance: float | None  # of the noise in the training targets, if that is known
    clean_train: NDArray | None = None  # which only a teacher has

    @classmethod
    def measured(cls, dataset: Dataset, sigma: float | None) -> Self:
        """Return a user's targets, standardised by the training rows."""
        y = dataset.y_train
        return cls(dataset, float(y.mean()), float(y.std()) if np.ptp(y) else 1, sigma and sigma**2)

    @classmethod
    def of_teacher(cls, data: Teachers, run: int) -> Self:
        """Return a run's noisy training rows, and its clean test rows: the others of the orthogonal array."""
        teacher = Teacher.draw(data, run)
        rows = teacher.training_rows(data.train)
        others = np.setdiff1d(orthogonal_array(data.bits, run), rows)
        (clean, noisy), test = teacher.targets(rows), teacher.targets(others)[0]
        x_train, x_test = (teacher.inputs(each).astype(np.float32) for each in (rows, others))
        return cls(Dataset(x_train, noisy, x_test, test, NO_CLASSES), 0, 1, teacher.noise_variance, clean)

    def standardised(self, targets: NDArray) -> NDArray[np.float64]:
        """Return targets as the network fits them."""
        return (targets.astype(float) - self.mean) / self.deviation

    def teacher_mse(self, rows: int) -> float:
        """Return the training error at which to stop: the teacher's on the first rows, or else σ², or NaN."""
        if self.clean_train is None:
            return math.nan if self.variance is None else self.variance
        return float(np.mean(np.square(self.dataset.y_train[:rows] - self.clean_train[:rows], dtype=float)))
