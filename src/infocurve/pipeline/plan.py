"""Which jobs a config asks for, and where their files are."""

import hashlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TypeVar

from infocurve.config.load import Config
from infocurve.config.schema import Classification, Entry, TeacherStudent
from infocurve.data.kinds import TeacherPrior
from infocurve.digests import content_digest, digest
from infocurve.errors import InputError
from infocurve.models.kinds import Factory
from infocurve.own_code import check_reference
from infocurve.pipeline import jobs
from infocurve.training.blocks import AnyModule, ClassifierBlock, StudentBlock, back_ends
from infocurve.training.noise import Symmetric

# A group of experiments is aggregated into one folder. Each experiment is also a group by itself.
GROUPS = {"": "all_figures", "controls/": "report"}

Given = TypeVar("Given")


def seeds(block: str) -> range:
    """
    >>> seeds("100-119")
    range(100, 120)
    """
    first, last = map(int, block.split("-"))
    return range(first, last + 1)


class Plan:
    def __init__(self, config: Config) -> None:
        self.config, self.settings = config, config.settings
        self.results = Path(self.settings.results_dir) / self.settings.scale
        self.downloads = Path(self.settings.results_dir) / "downloads"
        self.classifiers = {n: e for n, e in config.experiments.items() if isinstance(e, Classification)}
        self.students = {n: e for n, e in config.experiments.items() if isinstance(e, TeacherStudent)}
        self._dataset_names = {
            name: f"{e.data.kind}_{hashlib.sha256(e.data.model_dump_json().encode()).hexdigest()[:8]}"
            for name, e in self.classifiers.items()
        }
        self.datasets = {self._dataset_names[name]: e.data for name, e in self.classifiers.items()}
        self.raw_files = {
            name: data.files(self.settings.data_dir, self.downloads) for name, data in self.datasets.items()
        }
        for experiment in self.classifiers.values():
            if isinstance(experiment.model, Factory):
                check_reference(experiment.model.kind)

    def members(self, group: str) -> list[str]:
        if group in GROUPS:
            return [name for name, e in self.config.experiments.items() if e.target == GROUPS[group]]
        return [group.split("/")[1]]

    def dataset(self, experiment: str) -> Path:
        return self.results / "datasets" / f"{self._dataset_names[experiment]}.npz"

    def group_datasets(self, group: str) -> list[Path]:
        return [self.dataset(name) for name in self.members(group) if name in self.classifiers]

    def shards(self, block: str) -> list[Path]:
        runs = [run for run in seeds(block) if run < self.settings.shards.runs]
        return [self.results / "datasets/teacher" / str(run) for run in runs]

    def block_files(self, group: str, table: str) -> list[str]:
        """`table`.parquet of every block in the group that makes one."""
        return [
            f"{self.results}/runs/{name}/{folder}/{table}.parquet"
            for name in self.members(group)
            if table in self._tables(name)
            for folder in self._folders(name)
            if table != "exact_steps" or seeds(folder)[0] < self.settings.shards.runs
        ]

    def own_figures(self) -> list[Path]:
        """What the target `experiments` draws."""
        names = self.config.selected()
        if not names:
            raise InputError("config key select is empty. List there the experiments to run.")
        figures = [self.results / "experiments" / name / "figure.png" for name in names]
        return figures + self.eigenvalue_figures(names)

    def eigenvalue_figures(self, names: list[str]) -> list[Path]:
        measured = [name for name in names if self.config.experiments[name].curvature]
        return [self.results / "experiments" / name / "eigenvalues.png" for name in measured]

    def classifier_block(self, name: str, noise: str, block: str) -> ClassifierBlock:
        experiment, runs = self.classifiers[name], seeds(block)
        return ClassifierBlock(
            experiment=name,
            runs=(runs.start, runs.stop),
            model=experiment.model,
            recipe=experiment.training,
            noise=Symmetric(rate=float(noise)),
            snapshots=experiment.curvature.steps if experiment.curvature else 1,
            back_ends=back_ends(experiment.model, experiment.training),
        )

    def student_block(self, name: str, block: str) -> StudentBlock:
        experiment, runs = self.students[name], seeds(block)
        return StudentBlock(
            experiment=name,
            runs=(runs.start, runs.stop),
            data=experiment.data,
            model=experiment.model,
            recipe=experiment.training,
        )

    def make_dataset(self, dataset: str) -> jobs.MakeDataset:
        files = self.raw_files[dataset]
        top = os.path.commonpath(files) if files else ""
        layout = digest([str(file.relative_to(top)) for file in files])
        return jobs.MakeDataset(data=self.datasets[dataset], layout=layout)

    def write_shards(self, run: str) -> jobs.WriteShards:
        teachers = self.students[self.settings.shards.experiment].data
        return jobs.WriteShards(teacher=TeacherPrior(**teachers.model_dump(exclude={"train"})), seed=int(run))

    def classifier_curvature(self, name: str, noise: str, block: str) -> jobs.ExtractClassifierCurvature:
        curvature = _required(self.classifiers[name].curvature, name)
        return jobs.ExtractClassifierCurvature(
            block=self.classifier_block(name, noise, block), curvature=curvature
        )

    def student_curvature(self, name: str, block: str) -> jobs.ExtractStudentCurvature:
        curvature = _required(self.students[name].curvature, name)
        return jobs.ExtractStudentCurvature(block=self.student_block(name, block), curvature=curvature)

    def describe_experiments(self, group: str, published: Config) -> jobs.DescribeExperiments:
        entries = [
            Entry(
                name=name,
                family=self.config.family[name],
                settings=self.config.experiments[name],
                published=published.experiments.get(name),
            )
            for name in self.members(group)
        ]
        return jobs.DescribeExperiments(entries=entries)

    def aggregate_plane(self, group: str) -> jobs.AggregatePlane:
        members = [name for name in self.members(group) if name in self.classifiers]
        return jobs.AggregatePlane(
            converged_below={name: self.classifiers[name].converged_below for name in members}
        )

    def write_report(self) -> jobs.WriteReport:
        templates = content_digest(Path(__file__).parents[1] / "report/templates")
        return jobs.WriteReport(config=self.settings, templates=str(templates))

    def _tables(self, name: str) -> set[str]:
        curvature = self.config.experiments[name].curvature
        if name in self.classifiers:
            return {"trajectory", "confusions", *(["eigenvalues"] if curvature else [])}
        exact = ["exact_steps"] if name == self.settings.shards.experiment else []
        return {"losses", "array_steps", *exact, *(["eigenvalues", "entropies"] if curvature else [])}

    def _folders(self, name: str) -> Iterator[str]:
        """Block b holds seeds [bS, (b + 1)S) and is named by them, so more seeds leave full blocks alone."""
        experiment = self.config.experiments[name]
        alone = name in self.classifiers and AnyModule() in self.classifier_block(name, "0", "0-0").back_ends
        size = 1 if alone else self.settings.seeds_per_job
        levels = (
            [f"{noise:.12g}/" for noise in experiment.noise]
            if isinstance(experiment, Classification)
            else [""]
        )
        for level in levels:
            for first in range(0, experiment.runs, size):
                yield f"{level}{first}-{min(first + size, experiment.runs) - 1}"


def _required(curvature: Given | None, name: str) -> Given:
    if curvature is None:
        raise InputError(f"eigenvalues need config key experiments.{name}.curvature.")
    return curvature
