"""The aggregated tables that a figure is made from."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import pandas as pd

from infocurve.errors import InputError
from infocurve.logs.parquet import read_table


@dataclass(frozen=True)
class Aggregates:
    tables: dict[str, pd.DataFrame]
    alpha: float

    @classmethod
    def read(cls, paths: Mapping[str, str], alpha: float) -> Self:
        return cls({name: read_table(path).to_pandas() for name, path in paths.items()}, alpha)

    def family(self, name: str) -> list[dict[Any, Any]]:
        """The settings of the experiments that one entry of the config made."""
        experiments = self.tables["experiments"]
        members = experiments[experiments["family"] == name].to_dict("records")
        if not members:
            raise InputError(f"this figure needs config key experiments.{name}.target to be all_figures.")
        return members

    def first(self) -> dict[Any, Any]:
        return self.tables["experiments"].to_dict("records")[0]

    def of(self, table: str, settings: Mapping[str, Any]) -> pd.DataFrame:
        rows = self.tables[table]
        return rows[rows["experiment"] == settings["experiment"]]
