"""Which jobs a config asks for, and where their files are."""

import hashlib
from collections.abc import Iterator
from pathlib import Path

from infocurve.config.load import Config
from infocurve.config.schema import Classification, Images, Mlp, Published, Table, TeacherStudent
from infocurve.data.sources import own_files, published_files
from infocurve.errors import InputError

# A group of experiments is aggregated into one folder. Each experiment is also a group by itself.
GROUPS = {"": "all_figures", "controls/": "report"}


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
        self.raw_files = {name: self._raw_files(name) for name in self.datasets}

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

    def _tables(self, name: str) -> set[str]:
        curvature = self.config.experiments[name].curvature
        if name in self.classifiers:
            return {"trajectory", "confusions", *(["eigenvalues"] if curvature else [])}
        exact = ["exact_steps"] if name == self.settings.shards.experiment else []
        return {"losses", "array_steps", *exact, *(["eigenvalues", "entropies"] if curvature else [])}

    def _folders(self, name: str) -> Iterator[str]:
        """Block b holds seeds [bS, (b + 1)S) and is named by them, so more seeds leave full blocks alone."""
        experiment = self.config.experiments[name]
        stacked = isinstance(experiment, TeacherStudent) or isinstance(experiment.model, Mlp)
        size = self.settings.seeds_per_job if stacked else 1
        levels = (
            [f"{noise:.12g}/" for noise in experiment.noise]
            if isinstance(experiment, Classification)
            else [""]
        )
        for level in levels:
            for first in range(0, experiment.runs, size):
                yield f"{level}{first}-{min(first + size, experiment.runs) - 1}"

    def _raw_files(self, dataset: str) -> list[Path]:
        match data := self.datasets[dataset]:
            case Published():
                found = published_files(data.kind, self.settings.data_dir) if self.settings.data_dir else []
                return found or [self.downloads / data.kind]
            case Images():
                return own_files(data.path)
            case Table():
                return [data.path]
        return []
