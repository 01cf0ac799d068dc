import os

import pytest

from infocurve import InputError
from infocurve.cli import app
from infocurve.cli.workflow import init, snakemake_arguments


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_init_keeps_what_exists(tmp_path):
    (tmp_path / "infocurve.yaml").write_text("mine")
    init(tmp_path)
    assert (tmp_path / "infocurve.yaml").read_text() == "mine"
    assert "executor: slurm" in (tmp_path / "slurm/config.yaml").read_text()


def test_only_a_local_run_is_given_all_cores(tmp_path):
    init(tmp_path)
    assert snakemake_arguments(["report"])[:2] == ["--cores", "all"]
    assert "--cores" not in snakemake_arguments(["--profile", "slurm"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--profile", "slurm"], "infocurve init"),
        (["--configfile", "good.yaml", "experiments"], "experiments: No such file.*target goes before"),
        (["--configfile", "bad.yaml", "-n"], r"(?s)bad\.yaml is not valid YAML.*line 2"),
        (["--configfile", "wide.yaml"], "Save it as UTF-8"),
    ],
)
def test_mistakes_are_told_before_snakemake_starts(tmp_path, arguments, message):
    (tmp_path / "good.yaml").write_text("scale: test")
    (tmp_path / "wide.yaml").write_text("scale: test", encoding="utf-16")
    (tmp_path / "bad.yaml").write_text("scale: test\nshards: {runs: 1")
    with pytest.raises(InputError, match=message):
        snakemake_arguments(arguments)


def test_a_double_dash_ends_a_list_of_values(tmp_path, monkeypatch):
    from snakemake.cli import parse_args

    (tmp_path / "c.yaml").write_text("scale: test")
    commands = []
    monkeypatch.setattr(os, "execv", lambda _, command: commands.append(command))
    app(["run", "-n", "--no-progress", "--configfile", "c.yaml", "--", "a", "b"], standalone_mode=False)
    _, understood = parse_args([*commands[0][4:], "--workflow-profile", "none"])
    assert (understood.targets, understood.dryrun) == (["a", "b"], True)
    assert [*map(str, understood.configfile)] == ["c.yaml"]
