"""The lock is today's, and no costly job's numbers have moved without a new version."""

import json
import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from infocurve.pipeline import lock
from infocurve.pipeline.fingerprint import held_by
from infocurve.training.loop import minibatches

GUARD = runpy.run_path(str(Path(__file__).with_name("guarded_runs.py")))
RECORDED = json.loads(GUARD["RECORDED"].read_text())


def test_the_lock_has_been_renewed():
    assert lock.LOCK.read_text() == lock.renewed_lock(), "run `make lock`"


def test_numbers_are_those_recorded_for_their_identity_and_every_class_is_guarded(tmp_path):
    runs = GUARD["guarded_runs"](tmp_path)
    assert GUARD["renew"](runs, RECORDED) == RECORDED, "run `make lock`"
    guarded = {name for job, _, _ in runs.values() for _, name in held_by([job, job.back_ends()])}
    assert guarded == set(lock.read_lock())


def test_a_change_after_the_first_epoch_is_refused_until_a_version_is_raised(tmp_path, monkeypatch):
    order = minibatches.batch_order
    monkeypatch.setattr(
        minibatches, "batch_order", lambda run, epoch, *more, out: order(run, min(epoch, 1), *more, out)
    )
    monkeypatch.chdir(tmp_path)
    name, job, numbers = next(GUARD["of_classifier"]("wide mlp", GUARD["CLASSIFIERS"]["wide mlp"]))
    with pytest.raises(SystemExit, match="Raise the version"):
        GUARD["renew"]({name: (job, RECORDED[name]["identity"], numbers)}, RECORDED)
    raised = RECORDED[name]["identity"] | {"code": "another"}
    assert GUARD["renew"]({name: (job, raised, numbers)}, RECORDED)[name]["numbers"] == numbers


IDENTITIES = """
from infocurve.pipeline.jobs import TrainClassifiers
from infocurve.pipeline.lock import code_identity
from infocurve.pipeline.standalone import classifier_block
for name in "spirals", "mnist":
    print(code_identity(TrainClassifiers(block=classifier_block(extends=name))))
"""


def test_a_release_retrains_only_what_it_raised_the_version_of_and_a_users_edit_retrains(tmp_path):
    root = Path(__file__).parents[2]
    for part in "src", "config":
        shutil.copytree(root / part, tmp_path / part)
    shutil.copy(root / "Snakefile", tmp_path)

    def python(*arguments):
        environment = os.environ | {"PYTHONPATH": str(tmp_path / "src")}
        return subprocess.check_output([sys.executable, *arguments], env=environment, text=True).split()

    def edit(path, old, new):
        file = tmp_path / "src/infocurve" / path
        file.write_text(file.read_text().replace(old, new))

    mlp, lenet = python("-c", IDENTITIES)
    edit("training/loop/driver.py", "is torn", "has been torn")
    assert not {mlp, lenet} & set(python("-c", IDENTITIES))
    new_back_end = "class Another(AnyModule, BackEnd):\n    name = 'another'\n\n\ndef back_ends_for("
    edit("training/back_ends/catalogue.py", "def back_ends_for(", new_back_end)
    python("-m", "infocurve.pipeline.lock")
    assert python("-c", IDENTITIES) == [mlp, lenet]
    version = lock.read_lock()["LeNet"].version
    edit("pipeline/numbers.lock", f"\nLeNet {version} ", f"\nLeNet {version + 1} ")
    assert [one == other for one, other in zip(python("-c", IDENTITIES), (mlp, lenet), strict=True)] == [
        True,
        False,
    ]
