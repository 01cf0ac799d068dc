"""A block of runs that train in one job, and where that job runs."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from infocurve.data.kinds import Teachers
from infocurve.models.kinds import Model, Regressor, Student
from infocurve.settings.base import Config
from infocurve.training.recipes.noise import Noise
from infocurve.training.recipes.recipe import Descent, Recipe, RegressionRecipe

if TYPE_CHECKING:
    from infocurve.data.targets import Targets

SCORE_RATIO = 1.2  # the least between two steps at which an audit's scores are kept


class Snapshots(Config):
    """At how many steps a run keeps its weights."""

    least: int = 1
    megabytes: int = 0  # if more than `least` fit into this, it keeps as many as do

    def count(self, size: float) -> int:
        """Return the most snapshots to keep, of this many bytes each."""
        return max(self.least, int(self.megabytes * 1e6 / size))


class Block(Config):
    """Consecutive seeds of one experiment."""

    experiment: str
    runs: tuple[int, int]  # from the first seed up to, but without, the second

    @property
    def seeds(self) -> range:
        """The runs' seeds."""
        return range(*self.runs)


class ClassifierBlock(Block):
    """A block of classifiers at one level of noise."""

    model: Model
    recipe: Recipe
    noise: Noise
    snapshots: Snapshots
    audit: bool = False  # whether the training set's scores are kept


class StudentBlock(Block):
    """A block of the second paper's students, each with a teacher of its own, for the stacked descent."""

    data: Teachers
    model: Student
    recipe: Descent

    def targets(self, data: Path | None, run: int) -> "Targets":
        """Return what a run is to fit."""
        from infocurve.data.targets import Targets

        return Targets.of_teacher(self.data, run)


class RegressorBlock(Block):
    """A block of any regression: on a user's data set, or each run on a teacher of its own."""

    model: Regressor
    recipe: RegressionRecipe
    teachers: Teachers | None
    sigma: float | None  # of the noise in a user's targets
    snapshots: Snapshots

    def targets(self, data: Path | None, run: int) -> "Targets":
        """Return what a run is to fit. Without teachers, that is the data set in `data`."""
        from infocurve.data.dataset import Dataset
        from infocurve.data.targets import Targets

        if self.teachers:
            return Targets.of_teacher(self.teachers, run)
        return Targets.measured(Dataset.load(str(data)), self.sigma)


MinibatchBlock = ClassifierBlock | RegressorBlock
AnyBlock = ClassifierBlock | StudentBlock | RegressorBlock


@dataclass(frozen=True)
class Runtime:
    """Where and how a job runs. None of it reruns anything."""

    device: str = "cpu"
    checkpoint_seconds: float = 300
    identity: str = ""  # of the job's settings, code and data: whose checkpoint may be continued
    workers: int = 0  # processes that fetch and augment batches
    jobs_per_gpu: int = 1  # which share its memory
    # Called between reading the inputs and the first step. It raises if they have changed under the job.
    on_built: Callable[[], None] = lambda: None
    # Does one seed's work. Where that runs a user's code, it does so in a process of its own.
    isolate: Callable[[Callable[[], None]], None] = lambda work: work()
