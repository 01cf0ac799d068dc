import os
import re
import subprocess
import time
from functools import partial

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


def wait_for(condition, controller, printed):
    for _ in range(3000):
        if found := condition():
            return found
        assert controller.poll() is None, f"the run ended first:\n{printed.read_text()[-5000:]}"
        time.sleep(0.1)
    pytest.fail(f"nothing happened for five minutes:\n{printed.read_text()[-5000:]}")


def hold_back(checkout):
    """While a file `held` exists, a step takes 20 ms or more, so that no machine outruns the test."""
    update = "learner.update(step)"
    pause = "import os, time; time.sleep(0.02 * os.path.exists('held'))"
    checkout.edit("src/infocurve/training/driver.py", update, f"{update}; {pause}")


@pytest.mark.slurm
@needs_slurm
def test_a_job_hit_by_scancel_its_time_limit_and_sigkill_ends_on_the_same_bytes(new_checkout):
    # Short epochs, so that some attempt resumes after the first. Held back, the 20,000 steps take 400 s.
    long = {"extends": "spirals", "data": {"train": 5000}, "training": {"epochs": 500}}
    config = {"scale": "test", "device": "cpu", "checkpoint_seconds": 1, "experiments": {"long": long}}
    folder, hit, calm = "results/test/runs/long/0/0-2", new_checkout("hit"), new_checkout("calm")
    checkpoint, held, printed = (
        hit.folder / name for name in (f"{folder}/checkpoint.bin", "held", "printed")
    )
    for checkout in hit, calm:  # both, since the files hold a hash of the code
        hold_back(checkout)
    calm.snakemake("--cores", "1", f"{folder}/weights.parquet", config=config)

    def script():
        mine = (each for each in psutil.process_iter(["cmdline"]) if each.info["cmdline"])
        pattern = re.escape(str(hit.folder)) + r".*run_job\.py"
        return next((each for each in mine if re.fullmatch(pattern, each.info["cmdline"][-1])), None)

    def saved():
        return checkpoint.read_bytes() if checkpoint.exists() else None

    def first_step():
        log = (hit.results / "logs/train_classifier/long/0/0-2.log").read_text()
        return int(found[1]) if (found := re.search(r"Resuming from step (\d+)", log)) else 0

    def states():
        return dict(queue(["JobID", "State"]))

    def strike(blow):
        """Hit the next attempt once it has saved. Return the step that it began at, and how it ended."""
        inherited, process = saved(), wait(script)
        wait(lambda: saved() != inherited)
        step, job = first_step(), process.environ()["SLURM_JOB_ID"]
        blow(job, process)
        wait(lambda: not process.is_running() and states()[job] not in {"RUNNING", "COMPLETING"})
        return step, states()[job]

    def cancel(job, process):
        subprocess.run(["scancel", job], check=True)

    def time_out(job, process):
        subprocess.run(["scontrol", "update", f"JobId={job}", "EndTime=now+2"], check=True)

    def kill(job, process):
        process.kill()
        held.unlink()

    held.touch()
    with printed.open("w") as output:
        controller = hit.start(*CLUSTER, f"{folder}/weights.parquet", config=config, stdout=output)
        wait = partial(wait_for, controller=controller, printed=printed)
        steps, endings = zip(*map(strike, [cancel, time_out, kill]), strict=True)
        assert controller.wait() == 0, printed.read_text()[-5000:]

    assert endings == ("CANCELLED", "TIMEOUT", "FAILED")
    assert 0 == steps[0] < steps[1] < steps[2] < first_step()
    assert not checkpoint.exists()
    for name in "predictions", "losses", "weights":
        assert (hit.folder / folder / f"{name}.parquet").read_bytes() == (
            calm.folder / folder / f"{name}.parquet"
        ).read_bytes()
