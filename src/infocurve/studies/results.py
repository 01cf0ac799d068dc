"""The aggregated tables, cut into the sets of runs that the claims speak of."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from infocurve.storage.parquet import read_table


@dataclass(frozen=True)
class Runs:
    """Some runs of an experiment, with its row of experiments.parquet."""

    setting: Mapping[str, Any]

    @property
    def label(self) -> str:
        return str(self.setting["experiment"])


@dataclass(frozen=True)
class ClassifierRuns(Runs):
    """The runs at one noise level."""

    noise: float
    steps: NDArray[np.int64]
    points: pd.DataFrame
    confusions: pd.DataFrame
    estimator: str

    @property
    def label(self) -> str:
        return f"{super().label}, p = {self.noise:g}"

    @property
    def classes(self) -> int:
        return int(self.setting["classes"])

    @property
    def examples(self) -> int:
        return int(self.setting["test_size"])

    @property
    def final(self) -> pd.DataFrame:
        return self.points[self.points.step == self.steps[-1]].set_index("run").sort_index()

    @property
    def kept(self) -> Self:
        return replace(self, points=self.points[self.points.converged])

    @property
    def uncollapsed(self) -> Self:
        return replace(self, points=self.points[~self.points.collapsed])

    def curves(self, column: str) -> pd.DataFrame:
        """A row for each run, and a column for each step."""
        return self.points.pivot(index="run", columns="step", values=column).reindex(columns=self.steps)

    def clean_tables(self) -> NDArray[np.float64]:
        """Counts (runs, steps, K, K) of the clean label against the prediction."""
        seeds = self.final.index
        cells = self.confusions[self.confusions.run.isin(seeds)]
        tables = np.zeros((len(seeds), len(self.steps), self.classes, self.classes))
        run, step = seeds.searchsorted(cells.run), self.steps.searchsorted(cells.step)
        tables[run, step, cells.label, cells.y_pred] = cells.count_clean
        return tables


@dataclass(frozen=True)
class StudentRuns(Runs):
    """The runs of a teacher–student experiment. `steps` holds one test method, the one behind `outcomes`."""

    outcomes: pd.DataFrame
    steps: pd.DataFrame
    eigenvalues: pd.DataFrame
    entropies: pd.DataFrame

    def curves(self, column: str) -> pd.DataFrame:
        return on_grid(self.steps, column)

    @property
    def diverged(self) -> pd.Index:
        return pd.Index(self.steps.run[~np.isfinite(self.steps.train_mse)].unique())

    @property
    def least_error(self) -> pd.Series:
        return self.steps.groupby("run").test_mse_clean.min()


def on_grid(table: pd.DataFrame, column: str) -> pd.DataFrame:
    """A row for each run, and a column for each step that all runs logged: their own crossings drop out."""
    shared = table.groupby("step").run.transform("size") == table.run.nunique()
    return table[shared].pivot(index="run", columns="step", values=column)


@dataclass(frozen=True)
class Results:
    """Tables by the stems of their files: experiments, trajectories, confusions, steps, runs, …"""

    tables: Mapping[str, pd.DataFrame]
    estimator: str = "plugin"

    @classmethod
    def read(cls, paths: Iterable[str | Path], estimator: str = "plugin") -> Self:
        # As categories, millions of repeated names are quick to compare.
        tables = read_by_name(paths)
        return cls(
            {name: table.astype({"experiment": "category"}) for name, table in tables.items()}, estimator
        )

    def families(self, study: str) -> list[str]:
        experiments = self.tables["experiments"]
        return list(experiments.family[experiments.study == study].unique())

    def classifiers(self, family: str, noise: float | None = None) -> list[ClassifierRuns]:
        found = []
        for setting in self._settings(family):
            confusions = self._rows("confusions", setting)
            for level, points in self._rows("trajectories", setting).groupby("noise"):
                if noise in (None, level):
                    cells = confusions[confusions.noise == level]
                    steps, p = np.unique(points.step), float(points.noise.iloc[0])
                    found.append(ClassifierRuns(setting, p, steps, points, cells, self.estimator))
        return found

    def students(self, family: str) -> list[StudentRuns]:
        found = []
        for setting in self._settings(family):
            outcomes, steps, eigenvalues, entropies = (
                self._rows(name, setting) for name in ("runs", "steps", "eigenvalues", "entropies")
            )
            steps = steps.merge(outcomes[["run", "test_method"]])
            found.append(
                StudentRuns(setting, outcomes.set_index("run").sort_index(), steps, eigenvalues, entropies)
            )
        return found

    def _settings(self, family: str) -> list[dict]:
        experiments = self.tables["experiments"]
        return experiments[experiments.family == family].to_dict("records")

    def _rows(self, name: str, setting: Mapping[str, Any]) -> pd.DataFrame:
        table = self.tables[name]
        return table[table.experiment == setting["experiment"]]


def read_by_name(paths: Iterable[str | Path]) -> dict[str, pd.DataFrame]:
    """Files of one name, such as the figures' and the controls', become one table."""
    parts = defaultdict(list)
    for path in map(Path, paths):
        parts[path.stem].append(read_table(path))
    return {name: pa.concat_tables(tables).to_pandas() for name, tables in parts.items()}
