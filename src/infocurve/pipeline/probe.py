"""A user's model, loss and transforms, known by what they build.

Code can take a value from anywhere: a variable, a database, whichever file is newest. So it is built, from a
fixed seed, and the result is hashed. The planner has another process do that, and so needs no torch.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Iterable
from pathlib import Path
from typing import Self

from infocurve import InputError
from infocurve.models.kinds import Factory, Model
from infocurve.pipeline.jobs import Files, Job, TrainClassifiers
from infocurve.pipeline.one_thread import ONE_THREAD
from infocurve.pipeline.sizes import Network
from infocurve.settings import user_code
from infocurve.settings.base import Config
from infocurve.storage.digests import digest
from infocurve.training.losses import OwnLoss
from infocurve.training.recipe import Recipe

_REFERENCE = re.compile(r'"(?:kind|lr_lambda|scale_fn)":"([\w.]+:\w+)"|[\[,]"([\w.]+:\w+)"(?=[],])')


class Observation(Config):
    digest: str = ""
    network: Network | None = None  # of a user's model
    error: str = ""


class Probe(Config):
    model: Model
    recipe: Recipe
    data: Path | None  # without the data set, a model can be imported but not built
    runs: tuple[int, int] = (0, 1)  # as a block's; a user's loss may be another for each

    @classmethod
    def of(cls, job: Job, inputs: Files) -> Self | None:
        """Return None for a job with no user's code, and no arguments that only PyTorch can check."""
        if not isinstance(job, TrainClassifiers):
            return None
        recipe = job.block.recipe
        runs = job.block.runs if isinstance(recipe.loss, OwnLoss) else (0, 1)
        probe = cls.model_construct(model=job.block.model, recipe=recipe, data=inputs["data"], runs=runs)
        return (
            probe
            if probe.has_user_code or not recipe.optimizer.is_plain or recipe.scheduler or recipe.augment
            else None
        )

    @property
    def has_user_code(self) -> bool:
        return isinstance(self.model, Factory) or bool(_REFERENCE.search(self.recipe.model_dump_json()))

    def observe(self) -> Observation:
        import torch

        from infocurve.data.dataset import Dataset, standardised
        from infocurve.models.build import build_classifier
        from infocurve.models.description import behaviour, describe
        from infocurve.pipeline.sizes import measure
        from infocurve.training.trial import try_recipe

        if self.data is None or not self.has_user_code:
            if isinstance(self.model, Factory):
                user_code.resolve(self.model.kind)
            try_recipe(self.recipe)
            return Observation()

        dataset = Dataset.load(self.data)
        x = torch.from_numpy(standardised(dataset.x_train[:4], self._scaling(dataset.images)))

        def build() -> tuple[dict[str, str], Network | None]:
            module, network = build_classifier(self.model, 0, x, dataset.classes), None
            facts = {}
            if isinstance(self.model, Factory):
                facts, network = describe(module, "model"), measure(module, x)
            for number, run in enumerate(range(*self.runs)):
                parts = try_recipe(self.recipe, module, x, dataset.classes, len(dataset.y_train), run)
                facts |= describe(parts, f"recipe {number}")
                if not parts.get("depends_on_run"):
                    break
            if isinstance(self.model, Factory):
                facts |= behaviour(module, x)
            return facts, network

        # What differs between two builds, such as the time of day, is no part of the model.
        (first, network), (second, _) = build(), build()
        steady = {name: fact for name, fact in first.items() if second.get(name) == fact}
        return Observation(digest=digest([steady, user_code.SOURCES]), network=network)

    def _scaling(self, images: bool) -> tuple[list[float], list[float]] | None:
        return ([128.0], [64.0]) if images and not self.model.scales_images else None


def observe_apart(probes: Iterable[Probe]) -> list[Observation]:
    """Observe each probe in a process of its own, as its job will. Raise the first one's error."""
    if not (lines := [probe.model_dump_json() for probe in probes]):
        return []
    distinct = list(dict.fromkeys(lines))
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "probes").write_text(json.dumps(distinct), encoding="utf-8")
        environment = os.environ | ONE_THREAD
        command = [sys.executable, "-P", "-m", __name__, folder]
        done = subprocess.run(command, env=environment, capture_output=True, text=True, errors="replace")
        found = {}
        for number, line in enumerate(distinct):
            if not (file := Path(folder, str(number))).exists():
                raise InputError(f"building your model ended its process. {done.stderr[-1000:]}")
            found[line] = Observation.model_validate_json(file.read_bytes())
            if found[line].error:
                raise InputError(found[line].error)
    return [found[line] for line in lines]


def _observed(probe: Probe) -> Observation:
    try:
        return probe.observe()
    except InputError as error:
        return Observation(error=str(error))
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        files = {getattr(sys.modules.get(name), "__file__", None) for name in user_code.SOURCES}
        own = [each for each in frames if each.filename in files or each.name == "<module>"] or frames
        return Observation(
            error=f"{own[-1].filename}, line {own[-1].lineno}: {type(error).__name__}: {error}"
        )


def _observe_each(folder: Path) -> None:
    import torch

    from infocurve.training import trial  # noqa: F401

    torch.optim.SGD([torch.zeros(1)])  # which loads most of itself on first use
    for number, line in enumerate(json.loads((folder / "probes").read_bytes())):
        if not os.fork():
            try:
                found = _observed(Probe.model_validate_json(line))
                (folder / str(number)).write_text(found.model_dump_json(), encoding="utf-8")
            finally:
                os._exit(0)
        os.wait()


if __name__ == "__main__":
    _observe_each(Path(sys.argv[1]))
    os._exit(0)
