"""The least versions that are declared. tests/workflow/test_installs.py installs them, which is slow."""

import tomllib
from importlib.metadata import requires
from pathlib import Path

from packaging.requirements import Requirement


def test_they_are_versions_that_the_pinned_dependencies_allow():
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    declared = [*map(Requirement, project["dependencies"])]
    least = {r.name: bound.version for r in declared for bound in r.specifier if bound.operator == ">="}
    needs = [
        Requirement(each)
        for name in ("snakemake", "snakemake-executor-plugin-slurm")
        for each in requires(name)
    ]
    shared = [need for need in needs if need.name.lower() in least and not need.marker]
    assert shared and [str(need) for need in shared if least[need.name.lower()] not in need.specifier] == []
