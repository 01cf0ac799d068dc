"""The memory and time that a job asks a cluster for. Both follow its size, and grow with each attempt.

The estimates are rough on purpose: a training job that runs out of time continues from its checkpoint.
"""

import math
from itertools import pairwise
from typing import Any

from infocurve.config.schema import Classification, TeacherStudent
from infocurve.data.kinds import Spirals
from infocurve.models.kinds import DenseNet, Factory, Mlp
from infocurve.pipeline.plan import Plan, seeds

_START_MINUTES, _TORCH_MB = 10, 2_000
_GPU_STEP_SECONDS = {"mlp": 0.001, "lenet5": 0.005}  # launching kernels, whatever their size


class Requests:
    """Methods are called with a job's wildcards and its attempt, from 1."""

    def __init__(self, plan: Plan) -> None:
        self._plan, self._on_gpu = plan, plan.settings.device == "cuda"

    def minutes(self, wildcards: Any, attempt: int) -> int:
        experiment, runs = self._plan.config.experiments[wildcards.experiment], len(seeds(wildcards.block))
        if isinstance(experiment, TeacherStudent):
            return _minutes(0.002 * runs * experiment.training.steps, attempt)
        training, model = experiment.training, experiment.model
        examples = _examples(experiment) * training.epochs
        if self._on_gpu:
            return _minutes(examples / training.batch_size * _GPU_STEP_SECONDS.get(model.kind, 0.1), attempt)
        return _minutes(examples * runs * _cpu_seconds_per_example(experiment), attempt)

    def exact_minutes(self, wildcards: Any, attempt: int) -> int:
        experiment = self._plan.students[wildcards.experiment]
        passes = len(self._plan.shards(wildcards.block)) * (
            self._plan.settings.shards.steps or _snapshots(experiment)
        )
        return _minutes(passes * 2**experiment.data.bits * (2e-9 if self._on_gpu else 6e-8), attempt)

    def megabytes(self, wildcards: Any, attempt: int) -> int:
        experiment, runs = self._plan.config.experiments[wildcards.experiment], len(seeds(wildcards.block))
        if isinstance(experiment, TeacherStudent):
            sizes = [experiment.data.bits, *experiment.model.hidden, 1]
            needed = 16 * runs * _snapshots(experiment) * sum(a * b + b for a, b in pairwise(sizes))
        else:
            needed = _examples(experiment) * (8 * _input_values(experiment) + 16 * runs)
            if isinstance(experiment.model, DenseNet | Factory):  # activations kept for the backward pass
                needed += experiment.training.batch_size * getattr(experiment.model, "depth", 100) * 500_000
        return _megabytes(_TORCH_MB + needed / 1e6, attempt)

    def shard_minutes(self, wildcards: Any, attempt: int) -> int:
        return _minutes(0, attempt)

    def shard_megabytes(self, wildcards: Any, attempt: int) -> int:
        return _megabytes(500, attempt)


def _minutes(seconds: float, attempt: int) -> int:
    return (_START_MINUTES + math.ceil(2 * seconds / 60)) * attempt


def _megabytes(first: float, attempt: int) -> int:
    """Gently: most retries follow a preemption, and a request that outgrows every node is refused."""
    return math.ceil(first * (attempt + 1) / 2)


def _snapshots(experiment: TeacherStudent) -> int:
    return experiment.training.steps // experiment.training.snapshot_every + 2


def _examples(experiment: Classification) -> int:
    return getattr(experiment.data, "train", None) or 60_000


def _input_values(experiment: Classification) -> int:
    return 2 if isinstance(experiment.data, Spirals) else 3 * getattr(experiment.data, "size", 32) ** 2


def _cpu_seconds_per_example(experiment: Classification) -> float:
    match model := experiment.model:
        case Mlp():
            return 2e-7 + 5e-10 * sum(
                a * b for a, b in pairwise([_input_values(experiment), *model.hidden, 10])
            )
        case DenseNet():
            return 2e-3 * model.depth
        case Factory():
            return 0.02
    return 3e-4
