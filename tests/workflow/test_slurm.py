import os
import re
import signal
import subprocess
import time
from functools import partial

import psutil
import pytest

from infocurve.pipeline.slurm import Fate, Status, Watch, cluster_config

pytestmark = pytest.mark.dag
needs_slurm = pytest.mark.skipif(
    "INFOCURVE_TEST_SLURM" not in os.environ, reason="set INFOCURVE_TEST_SLURM to use the one-node SLURM here"
)
CLUSTER = ["--profile", "slurm", "--slurm-init-seconds-before-status-checks", "1"]
# Under `auto`, the tiny nets ask for none.
ASKS_FOR_A_GPU = {"train_classifier": True} | dict.fromkeys(
    [
        "train_student",
        "write_shards",
        "extract_array_error",
        "extract_exact_error",
        "extract_student_curvature",
    ],
    False,
)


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
    target = f"results/{scale}/experiments/mnist_tanh/plane/trajectories.parquet"
    printed = new_checkout().snakemake(target, "--profile", "slurm", "--dry-run", *arguments, config=config)
    assert f"infocurve: scale {scale}," in printed
    assert ("block=0-99" in printed) == (scale == "paper")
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
@pytest.mark.parametrize("target", ["experiments", pytest.param("all_figures", marks=pytest.mark.acceptance)])
def test_the_cluster_gives_the_local_numbers(new_checkout, finished, target):
    checkout, gpus = new_checkout(), {}
    if target == "experiments":  # at this scale, a LeNet would end sooner on a core
        checkout.edit(
            "src/infocurve/pipeline/costs.py",
            "Cost(turns * seconds",
            'Cost(1e3 * (device == "cpu") + seconds',
        )
    config = {"scale": "test", "select": ["mnist_tanh", "teacher_student"]}
    with (checkout.folder / "printed").open("w") as printed:
        process = checkout.start(*CLUSTER, target, config=config, stdout=printed)
        while process.poll() is None:
            gpus |= {
                re.match(r"rule_(\w+?)_wildcards", job)[1]: "gpu" in tres
                for job, tres in queue(["Comment", "tres-per-job"])
            }
            time.sleep(1)
    assert process.returncode == 0, (checkout.folder / "printed").read_text()[-5000:]
    assert gpus == ASKS_FOR_A_GPU if target == "experiments" else gpus.keys() == ASKS_FOR_A_GPU.keys()
    for pattern in ["runs/**/[!w]*.parquet", *["figures/*.parquet"] * (target == "all_figures")]:
        checkout.assert_same_numbers(finished, pattern)
    # This cluster's GPUs are only names.
    assert ("warning: running on the CPU" in (checkout.folder / "printed").read_text()) == any(gpus.values())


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
    checkout.edit("src/infocurve/training/loop/driver.py", update, f"{update}; {pause}")


@pytest.mark.slurm
@needs_slurm
def test_a_job_that_is_cancelled_timed_out_preempted_killed_and_forgotten_ends_on_the_same_bytes(
    new_checkout,
):
    cluster = cluster_config()
    if cluster["PreemptMode"] != "CANCEL" or int(cluster["MinJobAge"].split()[0]) > 30:
        pytest.skip("needs the cluster that .ci/run sets up")
    # Short epochs, so that some attempt resumes after the first. Held back, the 20,000 steps take 400 s.
    long = {"extends": "spirals", "data": {"train": 5000}, "training": {"epochs": 500}}
    config = {"scale": "test", "device": "cpu", "checkpoint_seconds": 1, "experiments": {"long": long}}
    folder, hit, calm = "results/test/runs/long/0/0-2", new_checkout("hit"), new_checkout("calm")
    held, printed = hit.folder / "held", hit.folder / "printed"
    for checkout in hit, calm:  # both, since the files hold a hash of the code
        hold_back(checkout)
    calm.snakemake("--cores", "1", f"{folder}/weights.parquet", config=config)

    def script():
        mine = (
            each
            for each in psutil.process_iter(["cmdline", "environ"])
            if "SLURM_JOB_ID" in (each.info["environ"] or {}) and each.info["cmdline"]
        )
        pattern = re.escape(str(hit.folder)) + r".*run_job\.py"
        return next((each for each in mine if re.fullmatch(pattern, each.info["cmdline"][-1])), None)

    def saved():
        return [path.read_bytes() for path in hit.folder.glob("results/.store/**/checkpoint.bin")]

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

    def preempt(job, process):
        urgent = ["sbatch", "-p", "urgent", "-c", "8", "-o", "/dev/null", "--wrap", "true"]
        subprocess.run(urgent, check=True)

    def be_forgotten():
        """The controller looks away until SLURM no longer lists the last attempt."""
        job = wait(script).environ()["SLURM_JOB_ID"]
        controller.send_signal(signal.SIGSTOP)
        held.unlink()
        try:
            wait(lambda: job not in states())
        finally:
            controller.send_signal(signal.SIGCONT)

    held.touch()
    with printed.open("w") as output:
        controller = hit.start(*CLUSTER, f"{folder}/weights.parquet", config=config, stdout=output)
        wait = partial(wait_for, controller=controller, printed=printed)
        steps, endings = zip(*map(strike, [cancel, time_out, preempt, kill]), strict=True)
        be_forgotten()
        assert controller.wait() == 0, printed.read_text()[-5000:]

    assert endings == ("CANCELLED", "TIMEOUT", "PREEMPTED", "FAILED")
    assert 0 == steps[0] < steps[1] < steps[2] < steps[3] < first_step()
    assert printed.read_text().count("has been submitted") == 5
    assert not saved()
    for name in "predictions", "losses", "weights":
        assert (hit.folder / folder / f"{name}.parquet").read_bytes() == (
            calm.folder / folder / f"{name}.parquet"
        ).read_bytes()


@pytest.mark.slurm
@needs_slurm
def test_the_doctor_names_a_partition_that_does_not_exist(new_checkout):
    checkout, arguments = new_checkout(), ["doctor", "--profile", "slurm", "--config", "scale=test"]
    checkout.edit("slurm/config.yaml", "# gpu_partition: gpu", "gpu_partition: nowhere")
    printed = checkout.infocurve(*arguments, "device=cuda", fails=True)
    assert re.search(r"FAIL +SLURM +partition nowhere does not exist.*gpu_partition.*main", printed)
    assert printed.count("FAIL") == 1


@pytest.mark.slurm
@needs_slurm
def test_squeue_is_asked_by_id_whatever_the_shell_filters(monkeypatch):
    submit = ["sbatch", "--parsable", "--hold", "-o", "/dev/null", "--wrap", "true"]
    job = subprocess.check_output(submit, text=True).strip()
    monkeypatch.setenv("SQUEUE_PARTITION", "elsewhere")

    def status(job):
        watch = Watch()
        return [watch.poll([job])[job] for _ in range(2)][-1]

    assert status(job) == Status(Fate.WAITING, "JobHeldUser")
    subprocess.run(["scancel", job], check=True)
    assert status(job) == Status(Fate.FAILED, "CANCELLED")
    assert status("999999") == Status(Fate.FORGOTTEN)
