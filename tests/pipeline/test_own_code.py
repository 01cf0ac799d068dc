"""Whole jobs with a user's code: what makes them stale, and what each seed starts from."""

import signal
import sys
from pathlib import Path
from textwrap import dedent

import numpy as np
import pandas as pd
import pytest
import torch

from infocurve import InputError
from infocurve.data.synthetic import spirals
from infocurve.pipeline.freshness import Digests, why_stale
from infocurve.pipeline.jobs import Files, TrainClassifiers
from infocurve.pipeline.runner import run_job
from infocurve.pipeline.spec import JobSpec
from infocurve.pipeline.standalone import NAME, plan_of
from infocurve.training.loop.blocks import Runtime

LOGS = "predictions", "losses", "weights", "transitions", "scores", "changes"
HEAD = "import os, signal, pathlib, numpy as np, torch\nfrom torch.nn.functional import cross_entropy as ce\n"


class Job:
    def __init__(self, code, seeds="0-0", loss="mine:loss", **experiment):
        Path("mine.py").write_text(HEAD + dedent(code))
        training = {"epochs": 3, "batch_size": 10, "rate": 0.05, "loss": loss}
        plan = plan_of(
            **{"data": {"kind": "spirals"}, "model": {"kind": "mlp"}, "training": training} | experiment
        )
        (level,) = plan.classifiers[NAME].levels
        self.spec = JobSpec.of(
            TrainClassifiers(block=plan.classifier_block(NAME, level, seeds)), Path("results")
        )
        self.inputs = Files({"data": [Path("data.npz")], "named": plan.named_files(NAME, level)})
        self.outputs = Files({name: [Path("results/s", seeds, f"{name}.parquet")] for name in LOGS})

    def run(self):
        return run_job(self.spec, self.inputs, self.outputs, Runtime())

    def why_stale(self):
        return why_stale(self.spec, self.inputs, self.outputs, Digests())

    def losses(self):
        return pd.read_parquet(self.outputs["losses"]).groupby("run")["train_loss"].last().to_dict()


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("SNAKEMAKE_OUTPUT_CACHE", raising=False)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    torch.set_num_threads(1)  # a process that has computed on several cannot fork
    spirals(3, 30, 10).save("data.npz")


# No trial takes step 4, so only the finished job knows what it used.
LATE = {
    "import": ("import helper; w = helper.W", "helper.py", "W = {}"),
    "by path": ("import runpy; w = runpy.run_path('helper.py')['W']", "helper.py", "W = {}"),
    "data": ("w = float(open('w.txt').read())", "w.txt", "{}"),
}


def late_loss(statement):
    return f"""
    class loss:
        calls = 0
        def __call__(self, logits, labels):
            self.calls, w = self.calls + 1, 1
            if self.calls == 5:
                {statement}
            print(file=open("own.log", "a")); open("own.log").read()
            return ce(w * logits, labels)
    """


@pytest.mark.parametrize(("statement", "file", "text"), LATE.values(), ids=LATE)
def test_a_file_that_is_used_late_retrains_when_it_changes_and_comes_back_when_that_is_undone(
    statement, file, text
):
    job, seen = Job(late_loss(statement)), []
    for value in 1, 5, 1:
        Path(file).write_text(text.format(value))
        seen.append((job.why_stale(), job.run(), job.losses(), job.why_stale()))
    changed = f"{file}, which your own code used, changed"
    assert [each[:2] for each in seen] == [
        ("", "Finished"),
        (changed, "Finished"),
        (changed, "Taken from the store"),
    ]
    assert seen[0][2] == seen[2][2] != seen[1][2] and not any(each[3] for each in seen)


def test_a_function_beside_the_loss_retrains_only_if_something_uses_it():
    Job(late_loss("pass")).run()
    assert Job(late_loss("pass") + "\n    def rank(model): return 1").why_stale() == ""

    Path("helper.py").write_text("from mine import weight")
    losses = []
    for value in 1, 5:
        job = Job(late_loss("import helper; w = helper.weight()") + f"\n    def weight(): return {value}")
        assert job.run() == "Finished"
        losses.append(job.losses())
    assert losses[0] != losses[1]


def test_a_checkpoint_is_not_continued_after_a_late_helper_has_changed():
    job = Job(late_loss("import helper; w = helper.W"))
    Path("helper.py").write_text("import os, signal; W = 1; os.kill(os.getpid(), signal.SIGTERM)")
    with pytest.raises(SystemExit):
        job.run()
    assert list(Path("results").rglob("checkpoint.bin"))
    Path("helper.py").write_text("W = 5")
    job.run()
    resumed = job.losses()
    run_job(job.spec, job.inputs, job.outputs, Runtime(), forced=True)
    assert resumed == job.losses()


def test_each_seed_starts_as_it_would_alone():
    code = """
    import functools
    calls = 0
    @functools.cache
    def net(classes): return torch.nn.Linear(2, classes)
    def loss(logits, labels):
        global calls
        calls += 1
        return told(logits, labels, calls - 1)
    def told(logits, labels, step): return ce(logits, labels, label_smoothing=0.9 * (step >= 4))
    """
    jobs = [Job(code, "0-1", model={"kind": "mine:net"})]
    jobs += [Job(code, seeds, "mine:told", model={"kind": "mine:net"}) for seeds in ("0-0", "1-1")]
    together, first, second = (job.run() and job.losses() for job in jobs)
    assert together == first | second


SWAP = """
def loss(logits, labels, step):
    if step == 3 and len(labels) == 10 and os.path.exists("other.npy"):
        os.replace("other.npy", "{}")
    return ce(logits * w, labels)
w = float(np.load("side.npy").sum())
"""


@pytest.mark.parametrize("changed", ["labels.npy", "side.npy"])
def test_no_seed_is_kept_that_was_made_from_a_file_that_changed_under_the_job(changed):
    def write_the_right_files():
        np.save("labels.npy", np.arange(30) % 3)
        np.save("side.npy", [1])

    write_the_right_files()
    job = Job(SWAP.format(changed), "0-1", noise={"kind": "labels", "path": "labels.npy"})
    np.save("other.npy", np.arange(30) // 10)
    with pytest.raises(InputError, match="changed while it was read"):
        job.run()
    write_the_right_files()
    job.run()
    continued = job.losses()
    run_job(job.spec, job.inputs, job.outputs, Runtime(), forced=True)
    assert continued == job.losses()


def test_an_error_or_a_crash_in_a_seeds_process_reaches_the_job():
    failing = """
    class Mine(Exception): ...
    def loss(logits, labels):
        if len(labels) == 10: {}
        return ce(logits, labels)
    """
    with pytest.raises(RuntimeError, match="my words") as caught:
        Job(failing.format("raise Mine('my words')")).run()
    assert type(caught.value).__name__ == "Mine" and "mine.py" in caught.value.__notes__[0]
    with pytest.raises(InputError, match="killed, or crashed"):
        Job(failing.format(f"os.kill(os.getpid(), {int(signal.SIGKILL)})")).run()
    assert "mine" not in sys.modules
