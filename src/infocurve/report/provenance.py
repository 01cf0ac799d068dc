"""The versions that made a set of results."""

import platform
from collections import defaultdict
from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path

from infocurve.storage.parquet import open_table, provenance_of

INSTALLED = (
    "infocurve",
    "snakemake",
    "torch",
    "torchvision",
    "numba",
    "numpy",
    "scipy",
    "pandas",
    "matplotlib",
)


def versions(paths: Iterable[str | Path]) -> dict[str, str]:
    """What the tables record; for the rest, what is installed now."""
    recorded = defaultdict(set)
    for path in paths:
        with open_table(path) as file:
            for library, number in provenance_of(file).get("versions", {}).items():
                recorded[library].add(number)
    installed = {"python": platform.python_version()} | {library: version(library) for library in INSTALLED}
    return installed | {library: ", ".join(sorted(numbers)) for library, numbers in recorded.items()}
