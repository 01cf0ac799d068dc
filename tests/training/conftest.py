import os
import signal

import pytest

from infocurve.training.loop.blocks import Runtime
from infocurve.training.loop.classifiers import Classifiers, train_classifiers
from infocurve.training.loop.students import Students, train_students


class Job:
    def __init__(self, block, dataset, folder, monkeypatch):
        self.identity, self.workers = "first", 0
        self.block, self.data, self.monkeypatch = block, dataset and folder / "data.npz", monkeypatch
        self.checkpoint, self.learner = folder / "checkpoint.bin", Classifiers if dataset else Students
        self.outputs = {
            name: folder / f"{name}.parquet"
            for name in ["losses", "weights", "predictions", "transitions"][: 4 if dataset else 2]
        }
        if dataset:
            dataset.save(self.data)

    def run(self, at=None, event=None, seconds=1000):
        """The bytes written. `event` happens during update `at`; `self.updates` lists the updates made."""
        self.updates, update = [], self.learner.update

        def watched(learner, step):
            self.updates.append(step)
            if step == at:
                event()
            update(learner, step)

        with self.monkeypatch.context() as patch:
            patch.setattr(self.learner, "update", watched)
            if self.data:
                runtime = Runtime("cpu", seconds, self.identity, self.workers)
                train_classifiers(self.block, self.data, self.outputs, runtime)
            else:
                train_students(self.block, **self.outputs, runtime=Runtime("cpu", seconds, self.identity))
        return {path.name: path.read_bytes() for path in self.checkpoint.parent.glob("*.parquet")}

    def terminate(self, at):
        with pytest.raises(SystemExit):
            self.run(at, lambda: os.kill(os.getpid(), signal.SIGTERM))


@pytest.fixture
def job_of(tmp_path, monkeypatch):
    return lambda block, dataset=None: Job(block, dataset, tmp_path, monkeypatch)
