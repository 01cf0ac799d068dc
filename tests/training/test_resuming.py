import multiprocessing
import os
import resource
import signal

import pytest

from infocurve import InputError
from infocurve.data.synthetic import spirals, stamped
from infocurve.pipeline.standalone import classifier_block, student_block
from infocurve.training.back_ends.single import Single
from infocurve.training.loop.classifiers import Classifiers

DROPOUT = """
from torch import nn

def build(classes):
    return nn.Sequential(nn.Linear(2, 8), nn.Dropout(0.5), nn.ReLU(), nn.Linear(8, classes))
"""
ALWAYS_RANDOM = """
from torch import nn

class Net(nn.Linear):
    def __init__(self, classes):
        super().__init__(2, classes)

    def forward(self, x):
        return super().forward(nn.functional.dropout(x, 0.3))
"""


@pytest.fixture
def make(job_of, tmp_path, monkeypatch):
    (tmp_path / "with_dropout.py").write_text(DROPOUT)
    monkeypatch.syspath_prepend(tmp_path)

    def make(kind):
        if kind == "students":
            training = {"steps": 12, "snapshot_every": 2, "switch": {"after": 2, "below": 100}}
            return job_of(student_block("0-2", extends="student", training=training))
        seeds, dataset, settings = {
            "ensemble": ("0-2", spirals(3, 60, 20), {"extends": "spirals"}),
            "dropout": (
                "1-1",
                spirals(3, 60, 20),
                {"extends": "spirals", "model": {"kind": "with_dropout:build"}},
            ),
            "batch norm": (
                "0-0",
                stamped(10, 8, 60, 20),
                {"extends": "cifar10_densenet", "model": {"depth": 7}},
            ),
        }[kind]
        block = classifier_block(seeds, 0.2, training={"epochs": 3, "batch_size": 16}, **settings)
        return job_of(block, dataset)

    return make


@pytest.mark.parametrize("kind", ["ensemble", "dropout", "batch norm", "students"])
def test_an_interrupted_job_ends_on_the_same_bytes(make, kind):
    job = make(kind)
    uninterrupted = job.run()
    job.terminate(at=5)
    with pytest.raises(ZeroDivisionError):  # a death without warning, with the timer always due
        job.run(at=9, event=lambda: 1 / 0, seconds=0)
    assert job.updates == [6, 7, 8, 9]
    assert job.run() == uninterrupted
    assert job.updates == [9, 10, 11]
    assert not job.checkpoint.exists()


def test_a_long_jobs_log_shows_how_far_it_is(make, caplog):
    caplog.set_level("INFO", "infocurve")
    make("ensemble").run(seconds=0)
    assert "Step 7 of 12 is saved." in caplog.messages


@pytest.mark.parametrize(
    "training",
    [
        {"loss": "early_learning", "optimizer": "RMSprop", "scheduler": "OneCycleLR"},
        {"loss": "mixup", "scheduler": {"kind": "MultiStepLR", "args": {"milestones": [1, 2]}}},
        {"optimizer": {"kind": "LBFGS", "args": {"max_iter": 2}}},
        {"scheduler": {"kind": "ReduceLROnPlateau", "args": {"patience": 0, "threshold": 0.5}}},
        {"scheduler": {"kind": "ChainedScheduler", "args": {"schedulers": ["LinearLR", "ConstantLR"]}}},
        {"augment": ["RandomHorizontalFlip", {"kind": "RandomCrop", "args": {"size": 8, "padding": 2}}]},
    ],
    ids=lambda training: "-".join(training),
)
def test_any_recipe_resumes_to_the_same_bytes_with_or_without_workers(training, job_of):
    training = training | {"epochs": 3, "batch_size": 12, "validation": 0.2}
    block = classifier_block("1-1", 0.2, data={"kind": "digits"}, model={"kind": "mlp"}, training=training)
    job = job_of(block, stamped(10, 8, 60, 20))
    uninterrupted = job.run()
    job.workers = 2
    job.terminate(at=5)
    assert not multiprocessing.active_children()
    assert job.run() == uninterrupted
    assert job.updates == list(range(6, 12))


@pytest.mark.parametrize(
    ("change", "told"),
    [
        (lambda job: job.checkpoint.write_bytes(job.checkpoint.read_bytes()[:-100]), "torn"),
        (lambda job: job.checkpoint.write_bytes(b""), "torn"),
        (lambda job: setattr(job, "identity", "second"), "other parameters"),
    ],
)
def test_a_checkpoint_that_cannot_be_trusted_is_reported_and_not_used(make, caplog, change, told):
    job = make("ensemble")
    job.terminate(at=5)
    change(job)
    job.run()
    assert job.updates == list(range(12))
    assert told in caplog.text


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_in_any_pass_is_answered_within_a_chunk_and_nothing_is_logged_twice(
    number, job_of, tmp_path, monkeypatch
):
    """The model draws random numbers in evaluation too. The log, the audit and a plateau make passes."""
    (tmp_path / "always_random.py").write_text(ALWAYS_RANDOM)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("infocurve.training.loop.inputs._CHUNK", 12)
    plateau = {"kind": "ReduceLROnPlateau", "args": {"patience": 0, "threshold": 0.5}}
    training = {"epochs": 3, "batch_size": 24, "validation": 0.4, "scheduler": plateau, "log_ratio": 9}
    model = {"kind": "always_random:Net"}
    block = classifier_block("1-1", 0.5, data={"kind": "spirals"}, model=model, training=training, audit=True)
    job = job_of(block, spirals(3, 40, 20))
    job.outputs |= {name: tmp_path / f"{name}.parquet" for name in ("scores", "changes")}
    chunks, logits, at = [], Single.logits, None

    def signalling(self, x):
        result = logits(self, x)
        chunks.append(x)
        if len(chunks) == at:
            os.kill(os.getpid(), number)
        return result

    monkeypatch.setattr(Single, "logits", signalling)
    uninterrupted = job.run()
    for at in range(1 + (number == signal.SIGINT), len(chunks) + 1, 2):
        chunks.clear()
        with pytest.raises(SystemExit):
            job.run()
        assert len(chunks) == at
        assert job.checkpoint.exists()
        assert job.run() == uninterrupted


def test_a_long_job_that_dies_in_its_last_pass_repeats_no_update(make, monkeypatch):
    job, observe = make("ensemble"), Classifiers.observe
    uninterrupted = job.run()
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("infocurve.training.loop.driver.Checkpoint.unsaved_seconds", 60)
        patch.setattr(Classifiers, "observe", lambda self, step: 1 / (12 - step) and observe(self, step))
        job.run()
    assert (job.run(), job.updates) == (uninterrupted, [])


def test_a_full_disk_names_the_file_and_leaves_no_part_of_it(make, tmp_path):
    job, limits = make("ensemble"), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(InputError, match=r"cannot write .*predictions\.parquet"):
            job.run()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list(tmp_path.glob("*.parquet"))
