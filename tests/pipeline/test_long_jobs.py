"""Jobs that go on where they were stopped: several seeds in turn, and the exact test error."""

import numpy as np
import pandas as pd
import pytest
import torch

from infocurve.data.synthetic import spirals
from infocurve.pipeline.jobs import Files, TrainClassifiers
from infocurve.pipeline.standalone import classifier_block
from infocurve.storage.weights import read_weights
from infocurve.studies.curvature.exact_pass import exact_errors
from infocurve.studies.curvature.snapshot import Student
from infocurve.training.loop import minibatches
from infocurve.training.loop.blocks import Runtime

LOGS = "predictions", "losses", "weights", "transitions", "scores", "changes"


def test_seeds_that_share_a_job_give_their_own_logs_and_are_trained_once(tmp_path, monkeypatch):
    spirals(3, 60, 20).save(data := tmp_path / "data.npz")
    trained, train = [], minibatches.drive

    def run(seeds):
        training = {"optimizer": "RMSprop", "epochs": 2, "batch_size": 30}
        block = classifier_block(
            seeds, 0.2, data={"kind": "spirals"}, model={"kind": "mlp"}, training=training, audit=True
        )
        outputs = Files({name: [tmp_path / seeds / f"{name}.parquet"] for name in LOGS})
        TrainClassifiers(block=block).run(Files({"data": [data]}), outputs, Runtime())

    def stopped_once(learner, *rest):
        trained.append(learner.runs[0])
        if trained == [0, 1]:
            raise KeyboardInterrupt
        train(learner, *rest)

    run("0-0"), run("1-1")
    monkeypatch.setattr(minibatches, "drive", stopped_once)
    with pytest.raises(KeyboardInterrupt):
        run("0-1")
    run("0-1")
    assert trained == [0, 1, 1]
    for name in set(LOGS) - {"weights"}:
        *apart, together = (
            pd.read_parquet(tmp_path / seeds / f"{name}.parquet") for seeds in ("0-0", "1-1", "0-1")
        )
        pd.testing.assert_frame_equal(together, pd.concat(apart, ignore_index=True), check_exact=True)
    np.testing.assert_equal(
        [*read_weights(tmp_path / "0-1/weights.parquet")][1:],
        [*read_weights(tmp_path / "1-1/weights.parquet")],
    )


def test_the_exact_error_goes_on_from_the_last_shard_that_it_summed(tmp_path):
    random, cpu, rows = np.random.default_rng(0), torch.device("cpu"), np.array([3, 700])
    tensors = [random.normal(size=size) for size in (4 * 10, 4, 3 * 4, 3, 3, 1)]
    students = [Student.from_snapshot(tensors, 2, cpu)]
    shards = [(start, *random.normal(size=(2, 256)).astype(np.float32)) for start in range(0, 1024, 256)]
    exact_errors(students, shards[:2], rows, cpu, tmp_path / "sums.npz")
    spoilt = [(start, clean * np.nan, noisy) for start, clean, noisy in shards[:2]]
    resumed = exact_errors(students, spoilt + shards[2:], rows, cpu, tmp_path / "sums.npz")
    np.testing.assert_array_equal(resumed, exact_errors(students, shards, rows, cpu))
