import contextlib
import os
import random
import signal
import subprocess

import pandas as pd
import pytest

pytestmark = pytest.mark.dag


def test_a_second_checkout_takes_everything_from_a_warm_cache(new_checkout, tmp_path):
    (tmp_path / "cache").mkdir()
    first, second = (new_checkout(name, SNAKEMAKE_OUTPUT_CACHE=str(tmp_path / "cache")) for name in "ab")
    blocks = ["spirals_tanh/0/0-0", "spirals_tanh/0/1-1", "spirals_tanh/0.2/0-0", "teacher_student/0-0"]
    targets = [
        *(f"results/test/runs/{block}/weights.parquet" for block in blocks),
        "results/test/datasets/teacher/0",
    ]
    first.run(*targets)
    second.run(*targets)
    executed = [
        sum("Finished" in log.read_text() for log in each.results.rglob("*.log")) for each in (first, second)
    ]
    assert executed == [6, 0]
    assert not first.planned(targets[0])[0] and not second.planned(targets[0])[0]
    entries = {(second.folder / target).resolve() for target in targets[:4]}
    assert len(entries) == 4
    assert {entry.parent for entry in entries} == {tmp_path / "cache"}

    second.edit("src/infocurve/training/optimizers.py", "1e-8", "1e-7")
    second.run(targets[0])
    assert (second.folder / targets[0]).resolve() not in entries


def test_shards_can_be_dropped_once_read(new_checkout, finished, tmp_path):
    (tmp_path / "cache").mkdir()
    checkout = new_checkout(SNAKEMAKE_OUTPUT_CACHE=str(tmp_path / "cache"))
    checkout.run("results/test/runs/teacher_student/0-2/exact_steps.parquet", shards={"keep": False})
    checkout.assert_same_numbers(finished, "runs/*/*/exact_steps.parquet")
    assert not list(tmp_path.rglob("part-*.parquet"))


def test_a_truncated_shard_fails_the_job_by_name(rerun):
    shard = rerun.results / "datasets/teacher/1/part-000.parquet"
    shard.write_bytes(shard.read_bytes()[:5000])
    printed = rerun.run("--forcerun", "extract_exact_error", "--until", "extract_exact_error", fails=True)
    assert "error: results/test/datasets/teacher/1/part-000.parquet is damaged" in printed[-700:]
    assert not list(rerun.results.rglob("exact_steps.parquet"))


def test_a_job_deletes_its_own_half_written_files_and_no_others(new_checkout):
    checkout = new_checkout()
    folder = checkout.results / "runs/teacher_student/0-2"
    folder.mkdir(parents=True)
    others = {".41.array_steps.parquet", ".notes.weights.parquet"}
    for name in {".41.weights.parquet", ".42.losses.parquet", ".43.checkpoint.bin"} | others:
        (folder / name).write_bytes(b"PAR1")
    checkout.run("results/test/runs/teacher_student/0-2/weights.parquet")
    assert {path.name for path in folder.glob(".*")} == others


def test_a_run_killed_ten_times_ends_with_the_same_tables(new_checkout, finished):
    checkout, moments, kills = new_checkout(), random.Random(0), 0
    config = {"scale": "test", "device": "cpu", "checkpoint_seconds": 1}
    tables = {"spirals_tanh": "plane/trajectories", "mnist_relu": "plane/trajectories"}
    tables |= {"teacher_student": "curvature/runs"}
    targets = [f"results/test/experiments/{name}/{table}.parquet" for name, table in tables.items()]
    for _ in range(10):
        process = checkout.start("--cores", "8", *targets, config=config, start_new_session=True)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.communicate(timeout=moments.uniform(1.5, 7))
        if process.returncode is None:
            os.killpg(process.pid, signal.SIGKILL)
            process.communicate()
            kills += 1
        checkout.snakemake("--unlock", config=config)
    checkout.snakemake("--cores", "8", *targets, config=config)
    assert kills
    for path in checkout.results.glob("runs/**/*.parquet"):
        assert path.read_bytes() == (finished.results / path.relative_to(checkout.results)).read_bytes(), path
    for name, table in checkout.tables("experiments/*/*/*.parquet").items():
        _, experiment, whole = name.split("/", 2)
        expected = pd.read_parquet(finished.results / whole)
        expected = expected[expected["experiment"] == experiment]
        pd.testing.assert_frame_equal(
            table, expected.reset_index(drop=True), check_exact=True, check_dtype=False
        )
