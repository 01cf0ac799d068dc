"""What a person at one machine sees, and how its GPUs are shared."""

import json
import os
import pty
import re
import signal
import subprocess
import sys
import termios
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import pytest
import yaml

pytestmark = pytest.mark.dag

MODELS = """
import json, os, pathlib, time, torch

def linear(classes, out=3):
    return torch.nn.Linear(2, out)

def endless(classes):
    pathlib.Path("begun").touch()
    time.sleep(600)

def watched(classes):
    \"""Notes its GPU, and stays on it until a second job has come.\"""
    if pathlib.Path(f"began.{os.getppid()}").exists():
        return torch.nn.Linear(2, classes)
    began = time.time()
    pathlib.Path(f"began.{os.getppid()}").touch()
    while len(list(pathlib.Path().glob("began.*"))) < 2 and time.time() < began + 120:
        time.sleep(0.05)
    time.sleep(1)
    turn = [os.environ["CUDA_VISIBLE_DEVICES"], began, time.time()]
    pathlib.Path(f"turn.{os.getppid()}").write_text(json.dumps(turn))
    return torch.nn.Linear(2, classes)
"""


def prepare(checkout, factory, runs=1, **args):
    (checkout.folder / "mine.py").write_text(MODELS)
    mine = {"extends": "spirals", "model": {"kind": f"mine:{factory}", "args": args}, "runs": runs}
    config = {"scale": "test", "select": ["mine"], "experiments": {"mine": mine}}
    (checkout.folder / "c.yaml").write_text(yaml.safe_dump(config))
    return checkout


def on_a_terminal(checkout, *arguments, interrupt_at=None):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 120))
    command = [Path(sys.executable).with_name("infocurve"), "run", *arguments, "--configfile", "c.yaml"]
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], theirs)
    process = subprocess.Popen(
        command, cwd=checkout.folder, env=checkout.environment, start_new_session=True, **streams
    )
    os.close(theirs)
    while interrupt_at and not (checkout.folder / interrupt_at).exists():
        with suppress(subprocess.TimeoutExpired):
            assert process.wait(0.1) is None
    if interrupt_at:
        os.killpg(process.pid, signal.SIGINT)
    shown = b""
    with suppress(OSError):
        while chunk := os.read(ours, 4096):
            shown += chunk
    return process.wait(), shown.decode()


def test_a_terminal_gets_one_bar_and_a_dry_run_gets_snakemakes_output(new_checkout):
    checkout = prepare(new_checkout(), "linear")
    assert "rule train_classifier" in on_a_terminal(checkout, "-n")[1]
    status, shown = on_a_terminal(checkout)
    assert status == 0 and "the results are in results/test" in shown
    assert re.search(r"training .* \d/8 jobs, .* left", shown) and "8/8 jobs" in shown
    assert "rule train_classifier" not in shown
    (log,) = checkout.folder.glob(".snakemake/log/*.infocurve.log")
    assert "rule train_classifier" in log.read_text()


def test_a_failure_ends_with_its_cause_and_its_log(new_checkout):
    status, shown = on_a_terminal(prepare(new_checkout(), "linear", out=5))
    cause, log, _ = shown.splitlines()[-3:]
    assert status and "error: the model must return 3 logits" in cause
    assert "logs/train_classifier/mine/0/0-0.log" in log


def test_ctrl_c_stops_the_jobs_without_a_traceback(new_checkout):
    checkout = prepare(new_checkout(), "endless")
    status, shown = on_a_terminal(checkout, "--no-progress", interrupt_at="begun")
    assert status and "rule train_classifier" in shown and "Traceback" not in shown


def test_a_folder_that_cannot_be_written_is_named(new_checkout):
    printed = new_checkout().run(results_dir="/proc/results", fails=True)
    assert "error: cannot write in /proc" in printed and "Traceback" not in printed


def test_jobs_land_on_both_gpus_and_never_more_than_the_limit_on_one(new_checkout, tmp_path):
    checkout = prepare(new_checkout(CUDA_VISIBLE_DEVICES="3,5", TMPDIR=str(tmp_path)), "watched", runs=3)
    # These jobs are too small for a GPU, and these GPUs are only names, which a job would give back.
    checkout.edit("src/infocurve/pipeline/requests.py", "on_a_gpu < on_a_cpu", "on_a_gpu < 1e9")
    checkout.edit("src/infocurve/pipeline/runner.py", 'if device != "cpu":', "if True:")
    targets = [f"results/test/runs/mine/0/{run}-{run}/weights.parquet" for run in range(3)]
    options = [
        "--cores",
        "3",
        "--resources",
        "cpus=3",
        "--config",
        "jobs_per_gpu=1",
        "--configfile",
        "c.yaml",
    ]
    checkout.snakemake(*targets, *options)
    turns = sorted(json.loads(path.read_text()) for path in checkout.folder.glob("turn.*"))
    assert len(turns) == 3 and {gpu for gpu, _, _ in turns} == {"3", "5"}
    for (gpu, _, ended), (next_gpu, began, _) in pairwise(turns):
        assert gpu != next_gpu or ended < began


def test_the_doctor_prints_the_plan_and_names_each_cure(new_checkout):
    printed = new_checkout(CUDA_VISIBLE_DEVICES="").infocurve(
        "doctor", "--config", "scale=laptop", "device=cuda", "results_dir=/proc/results", fails=True
    )
    assert re.search(
        r"plan +scale laptop: \d+ jobs, about [\d.]+ GPU-hours on an H200, .* and [\d.]+ GB", printed
    )
    assert re.search(r"data +cifar10, cifar100, mnist will be downloaded.*data_dir", printed)
    assert re.search(r"FAIL +disk +cannot write in /proc.*results_dir", printed)
    assert re.search(r"FAIL +GPU .*device=cpu", printed)
