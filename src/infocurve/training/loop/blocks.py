"""A block of runs that train in one job, and where that job runs."""

from collections.abc import Callable
from dataclasses import dataclass

from infocurve.data.kinds import Teachers
from infocurve.models.kinds import Model, Student
from infocurve.settings.base import Config
from infocurve.training.recipes.noise import Noise
from infocurve.training.recipes.recipe import Descent, Recipe

SCORE_RATIO = 1.2  # the least between two steps at which an audit's scores are kept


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
    snapshots: int  # at how many of the logged steps the weights are kept
    audit: bool = False  # whether the training set's scores are kept


class StudentBlock(Block):
    """A block of students, each with a teacher of its own."""

    data: Teachers
    model: Student
    recipe: Descent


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
