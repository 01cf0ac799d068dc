import os
import re
import signal
import subprocess
import time

import psutil
import pytest

pytestmark = pytest.mark.dag
needs_slurm = pytest.mark.skipif(
    "INFOCURVE_TEST_SLURM" not in os.environ, reason="set INFOCURVE_TEST_SLURM to use the one-node SLURM here"
)
CLUSTER = ["--profile", "slurm", "--seconds-between-status-checks", "1"]
GPU_RULES = {
    "train_classifier",
    "train_student",
    "extract_array_error",
    "extract_exact_error",
    "extract_student_curvature",
}


@pytest.mark.parametrize(
    ("arguments", "config", "scale"),
    [
        ([], None, "paper"),
        (["--config", "data_dir=."], None, "paper"),
        ([], {"device": "auto"}, "paper"),
        ([], {"scale": "test"}, "test"),
    ],
)
def test_the_cluster_plans_the_paper_unless_told_otherwise(new_checkout, arguments, config, scale):
    printed = new_checkout().snakemake("--profile", "slurm", "--dry-run", *arguments, config=config)
    assert f"infocurve: scale {scale}," in printed
    assert ("block=99-99" in printed) == (scale == "paper")
    assert ("rule download:" in printed) == (scale == "paper")


def queue(columns):
    command = [
        "squeue",
        "--me",
        "--noheader",
        "--states=all",
        "--Format",
        ",".join(f"{name}:200" for name in columns),
    ]
    return [line.split() for line in subprocess.check_output(command, text=True).splitlines()]


@pytest.mark.slurm
@needs_slurm
def test_the_cluster_gives_the_local_numbers(new_checkout, finished):
    checkout, gpus = new_checkout(), {}
    with (checkout.folder / "printed").open("w") as printed:
        process = checkout.start(*CLUSTER, "--config", "scale=test", stdout=printed)
        while process.poll() is None:
            gpus |= {
                re.match(r"rule_(\w+?)_wildcards", job)[1]: "gpu" in tres
                for job, tres in queue(["Comment", "tres-per-job"])
            }
            time.sleep(2)
    assert process.returncode == 0, (checkout.folder / "printed").read_text()[-5000:]
    assert gpus == dict.fromkeys(GPU_RULES, True) | {"write_shards": False}
    for pattern in "plane/*.parquet", "curvature/*.parquet", "figures/*.parquet":
        checkout.assert_same_numbers(finished, pattern)


def wait_for(condition):
    for _ in range(3000):
        if found := condition():
            return found
        time.sleep(0.1)
    pytest.fail("nothing happened for five minutes")


@pytest.mark.slurm
@needs_slurm
def test_a_job_hit_by_scancel_its_time_limit_and_sigkill_ends_on_the_same_bytes(new_checkout):
    long = {"extends": "spirals", "data": {"train": 50_000}, "training": {"epochs": 70}}
    config = {"scale": "test", "device": "cpu", "checkpoint_seconds": 1, "experiments": {"long": long}}
    folder, hit, calm = "results/test/runs/long/0/0-2", new_checkout("hit"), new_checkout("calm")
    checkpoint, log = (
        hit.folder / folder / "checkpoint.bin",
        hit.results / "logs/train_classifier/long/0/0-2.log",
    )
    calm.snakemake("--cores", "1", f"{folder}/weights.parquet", config=config)

    def script():
        mine = (each for each in psutil.process_iter(["cmdline"]) if each.info["cmdline"])
        pattern = re.escape(str(hit.folder)) + r".*train_classifier\.py"
        return next((each for each in mine if re.fullmatch(pattern, each.info["cmdline"][-1])), None)

    def cancel(job, process):
        subprocess.run(["scancel", job], check=True)

    def time_out(job, process):
        # Stopped, it cannot finish before SLURM looks at the clock. SLURM wakes it for the SIGTERM.
        process.send_signal(signal.SIGSTOP)
        subprocess.run(["scontrol", "update", f"JobId={job}", "EndTime=now+2"], check=True)

    with (hit.folder / "printed").open("w") as printed:
        controller = hit.start(*CLUSTER, f"{folder}/weights.parquet", config=config, stdout=printed)
        jobs = []
        for blow in cancel, time_out, lambda job, process: process.kill():
            process = wait_for(script)
            wait_for(
                lambda process=process: (
                    checkpoint.exists() and checkpoint.stat().st_mtime > process.create_time() + 2
                )
            )
            assert ("Resuming from step" in log.read_text()) == bool(jobs)
            jobs.append(next(job for job, state in queue(["JobID", "State"]) if state == "RUNNING"))
            blow(jobs[-1], process)
            wait_for(lambda process=process: not process.is_running())
        assert controller.wait() == 0, (hit.folder / "printed").read_text()[-5000:]

    assert "Resuming from step" in log.read_text()
    assert [dict(queue(["JobID", "State"]))[job] for job in jobs] == ["CANCELLED", "TIMEOUT", "FAILED"]
    assert not checkpoint.exists()
    for name in "predictions", "losses", "weights":
        assert (hit.folder / folder / f"{name}.parquet").read_bytes() == (
            calm.folder / folder / f"{name}.parquet"
        ).read_bytes()
