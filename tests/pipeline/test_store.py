"""The store, under a toy pipeline that is scheduled as Snakemake would. tests/workflow/ has the real one."""

import os
import shutil
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, rule

from infocurve import InputError
from infocurve.cli.clean import clean
from infocurve.pipeline.freshness import Digests, why_stale
from infocurve.pipeline.jobs import Files, Job
from infocurve.pipeline.rescue import rescue
from infocurve.pipeline.runner import run_job
from infocurve.pipeline.spec import JobSpec
from infocurve.storage.blocks import block_with, note_todays_blocks
from infocurve.storage.parquet import write_table
from infocurve.storage.runs_at_work import at_work
from infocurve.storage.store import STORE, SUPERSEDED, Store
from infocurve.training.loop.blocks import Runtime

TRAINED, FAULTS = [], []


class Killed(BaseException):
    pass


class Read(Job):
    def run(self, inputs, outputs, runtime):
        outputs["data"].write_text(inputs["table"].read_text().strip())


class Train(Job):
    rate: int

    def run(self, inputs, outputs, runtime):
        number = int(inputs["data"].read_text())
        write_table(pd.DataFrame({"value": [number + self.rate]}), outputs["losses"])
        if FAULTS:
            FAULTS.pop()()
        write_table(pd.DataFrame({"value": [number * 10 + self.rate]}), outputs["weights"])
        TRAINED.append((number, self.rate))


def die():
    raise Killed


class Project:
    def __init__(self, folder):
        self.folder, self.rate = folder, 1
        folder.mkdir(exist_ok=True)
        (folder / "table").write_text("1")

    def run(self, forced=False):
        results = self.folder / "results"
        data, run = results / "s/datasets/data.txt", results / "s/runs"
        steps = [
            (Read(), Files({"table": [self.folder / "table"]}), Files({"data": [data]})),
            (
                Train(rate=self.rate),
                Files({"data": [data]}),
                Files({name: [run / f"{name}.parquet"] for name in ("losses", "weights")}),
            ),
        ]
        pending = []
        for job, inputs, outputs in steps:
            spec = JobSpec.of(job, results, shared=True)
            missing = not all(map(Path.exists, outputs.all))
            if forced or pending or missing or why_stale(spec, inputs, outputs, Digests()):
                pending.append((spec, inputs, outputs))
                rescue(outputs, results, results / SUPERSEDED / "then", Digests())
        for spec, inputs, outputs in pending:
            for output in outputs.all:
                output.unlink(missing_ok=True)
            run_job(spec, inputs, outputs, Runtime(), forced)
        return self.weights()

    def weights(self):
        return pd.read_parquet(self.folder / "results/s/runs/weights.parquet")["value"].item()


@pytest.fixture(autouse=True)
def nothing_is_trained_yet(monkeypatch):
    monkeypatch.delenv("SNAKEMAKE_OUTPUT_CACHE", raising=False)
    TRAINED.clear()


class Habits(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.root = Path(tempfile.mkdtemp())
        self.project, self.number, self.shown, self.copies = Project(self.root / "0"), 1, None, 0
        TRAINED.clear()

    def teardown(self):
        self.run()
        shutil.rmtree(self.root)

    @rule(number=st.integers(1, 2), ending=st.sampled_from(["", "\n"]))
    def save_the_table(self, number, ending):
        self.number = number
        (self.project.folder / "table").write_text(f"{number}{ending}")

    @rule(rate=st.integers(1, 2))
    def change_a_setting(self, rate):
        self.project.rate = rate

    @rule(part=st.sampled_from(["s/datasets", "s/runs", "s"]))
    def delete(self, part):
        shutil.rmtree(self.project.folder / "results" / part, ignore_errors=True)
        self.shown = self.shown if part == "s/datasets" else None

    @rule(hidden=st.booleans())
    def copy(self, hidden):
        self.copies += 1
        skipped = None if hidden else shutil.ignore_patterns(".*")
        self.project.folder = shutil.copytree(
            self.project.folder, self.root / str(self.copies), ignore=skipped
        )
        if not hidden:  # so the copy has the results that were to be seen, and no others
            TRAINED[:] = [self.shown] if self.shown else []

    @rule()
    def run_and_be_killed(self):
        FAULTS.append(die)
        try:
            self.run()
        except Killed:
            self.shown = None
        FAULTS.clear()

    @rule()
    def run(self):
        assert self.project.run() == 10 * self.number + self.project.rate
        assert len(set(TRAINED)) == len(TRAINED)
        self.shown = self.number, self.project.rate


Habits.TestCase.settings = settings(max_examples=40, stateful_step_count=15)
TestAnySequenceEndsAsACleanRunAndTrainsNothingTwice = Habits.TestCase


def test_a_forced_job_computes_though_the_store_and_the_cache_have_it(tmp_path, monkeypatch):
    monkeypatch.setenv("SNAKEMAKE_OUTPUT_CACHE", str(tmp_path / "cache"))
    project = Project(tmp_path / "a")
    assert (project.run(), project.run(forced=True), len(TRAINED)) == (11, 11, 2)


@contextmanager
def umask(mask):
    before = os.umask(mask)
    yield
    os.umask(before)


def test_the_cache_shares_copies_under_the_users_umask(tmp_path, monkeypatch):
    monkeypatch.setenv("SNAKEMAKE_OUTPUT_CACHE", str(cache := tmp_path / "cache"))
    first, second = Project(tmp_path / "a"), Project(tmp_path / "b")
    with umask(0o077):
        assert (first.run(), second.run(), len(TRAINED)) == (11, 11, 1)
    assert {path.stat().st_mode & 0o077 for path in cache.rglob("*")} == {0}
    shutil.rmtree(cache)
    assert first.weights() == second.weights() == 11


def test_the_cache_gives_no_other_devices_run_and_no_damaged_one(tmp_path, monkeypatch):
    monkeypatch.setenv("SNAKEMAKE_OUTPUT_CACHE", str(cache := tmp_path / "cache"))
    Project(tmp_path / "a").run()
    for entry in list(cache.iterdir()):
        entry.rename(entry.with_name(entry.name.replace("-cpu", "-cuda")))
    Project(tmp_path / "b").run()
    next(cache.glob("*-cpu/weights.parquet")).write_text("torn")
    assert (Project(tmp_path / "c").run(), Project(tmp_path / "d").run(), len(TRAINED)) == (11, 11, 3)


def test_a_cache_that_cannot_be_written_costs_a_warning(tmp_path, monkeypatch, caplog):
    (tmp_path / "file").touch()
    monkeypatch.setenv("SNAKEMAKE_OUTPUT_CACHE", str(tmp_path / "file/cache"))
    assert Project(tmp_path / "a").run() == 11
    assert "not being shared" in caplog.text


def test_a_result_that_was_written_over_is_kept_aside_and_made_again(tmp_path):
    project = Project(tmp_path)
    project.run()
    pd.DataFrame({"value": [99]}).to_parquet(tmp_path / "results/s/runs/weights.parquet")
    assert project.run() == 11
    assert pd.read_parquet(tmp_path / "results/superseded/then/s/runs/weights.parquet")["value"].item() == 99


def test_an_input_that_changes_under_a_job_leaves_nothing_in_the_store(tmp_path):
    project = Project(tmp_path)
    FAULTS.append(lambda: (tmp_path / "results/s/datasets/data.txt").write_text("7"))
    with pytest.raises(InputError, match="changed while it was read"):
        project.run()
    assert not list(tmp_path.glob("results/.store/[!.]*/weights.parquet"))


def test_a_jobs_attempts_are_counted(tmp_path):
    project = Project(tmp_path)
    FAULTS.append(die)
    with pytest.raises(Killed):
        project.run()
    project.run()
    (weights,) = tmp_path.glob("results/.store/*/weights.parquet")
    assert Store(tmp_path / "results" / STORE).manifest(weights.parent.name).attempts == 2


def test_clean_lists_earlier_runs_and_removes_them_only_when_told(tmp_path, capsys):
    project = Project(tmp_path)
    for project.rate in 2, 3, 1:
        project.run()
    clean(tmp_path / "results")
    assert capsys.readouterr().out.count("s/runs (losses, weights)") == 2
    assert len(list(tmp_path.glob("results/.store/*/weights.parquet"))) == 3
    clean(tmp_path / "results", yes=True)
    assert len(list(tmp_path.glob("results/.store/*/weights.parquet"))) == 1
    shutil.rmtree(tmp_path / "results/s")
    assert (project.run(), len(TRAINED)) == (11, 3)


def test_clean_waits_for_a_run_to_end_and_for_a_killed_one_to_be_given_up(tmp_path):
    project, results = Project(tmp_path), tmp_path / "results"
    project.run()
    shutil.rmtree(results / "s/runs")  # as Snakemake does before a job
    with at_work(results), pytest.raises(InputError, match="a run is at work"):
        clean(results, yes=True, unfinished=True)
    (results / ".store/.runs/killed.run").touch()
    with pytest.raises(InputError, match="was killed"):
        clean(results, yes=True)
    with at_work(results):
        assert (project.run(), len(TRAINED)) == (11, 1)
    shutil.rmtree(results / "s/runs")
    clean(results, yes=True)
    assert not list(results.glob(".store/*/weights.parquet"))


def test_a_noise_levels_folder_stands_for_todays_block(tmp_path):
    level = tmp_path / "mine/0.2"
    for block in "0-1", "0-2":
        (level / block).mkdir(parents=True)
        (level / block / "weights.parquet").touch()
    with pytest.raises(InputError, match="may be from other settings"):
        block_with(level, 0)
    assert block_with(level, 2) == level / "0-2"
    note_todays_blocks(level.parent, ["0/0-2", "0.2/0-1"])
    assert (block_with(level, 1), block_with(level, 3)) == (level / "0-1", None)
    with pytest.raises(InputError, match="the last command did not ask for"):
        block_with(level, 2)
