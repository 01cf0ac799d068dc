"""A job's seeds in groups: as many as fit, half as many when memory runs out, others on another device."""

import os
import signal
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

from infocurve.data.extent import Extent
from infocurve.data.synthetic import digits, spirals
from infocurve.models.size import network_of
from infocurve.pipeline.standalone import classifier_block
from infocurve.storage.parquet import open_table, provenance_of
from infocurve.storage.weights import read_weights
from infocurve.training.back_ends.catalogue import StackedLeNets, Work, fastest
from infocurve.training.loop import minibatches
from infocurve.training.loop.blocks import Runtime
from infocurve.training.loop.classifiers import Classifiers, train_classifiers

LOGS = "predictions", "losses", "weights", "transitions", "scores", "changes"


@pytest.fixture
def train(tmp_path, monkeypatch):
    update = Classifiers.update

    def train(folder, block, dataset, event=lambda runs, step: None):
        """Return the updates that were made, as their seeds and their step."""
        updates = []

        def watched(learner, step):
            event(learner.runs, step)
            updates.append((learner.runs, step))
            update(learner, step)

        monkeypatch.setattr(Classifiers, "update", watched)
        dataset.save(tmp_path / "data.npz")
        logs = {name: tmp_path / folder / f"{name}.parquet" for name in LOGS}
        train_classifiers(block, tmp_path / "data.npz", logs, Runtime(checkpoint_seconds=0))
        return updates

    return train


def test_a_group_that_runs_out_of_memory_is_halved_and_goes_on_from_its_step(train, tmp_path, caplog):
    block = classifier_block(
        "0-4", 0.2, extends="spirals", training={"epochs": 3, "batch_size": 20}, audit=True
    )

    def fill_up(runs, step):
        if len(runs) > 2 and step == 4:
            raise torch.OutOfMemoryError("CUDA out of memory.")

    train("whole", block, spirals(3, 40, 10))
    updates = train("halved", block, spirals(3, 40, 10), fill_up)
    parts = range(2), range(2, 4), range(4, 5)
    assert updates == [(range(5), step) for step in range(4)] + [
        (part, step) for part in parts for step in (4, 5)
    ]
    assert "5 seeds at once ran out of memory: going on with 3." in caplog.messages
    for name in set(LOGS) - {"weights"}:
        whole, halved = (pd.read_parquet(tmp_path / each / f"{name}.parquet") for each in ("whole", "halved"))
        pd.testing.assert_frame_equal(halved, whole)
    np.testing.assert_equal(
        *([*read_weights(tmp_path / each / "weights.parquet")] for each in ("whole", "halved"))
    )


def test_one_seed_that_runs_out_of_memory_fails(train):
    def fill_up(runs, step):
        raise MemoryError

    with pytest.raises(MemoryError):
        train("job", classifier_block("0-2", extends="spirals"), spirals(3, 40, 10), fill_up)


def test_a_stack_of_lenets_goes_on_one_by_one_and_then_as_a_stack_again(train, tmp_path, monkeypatch):
    training = {"epochs": 2, "batch_size": 16, "rate": 0.001, "min_rate": None}
    block, dataset = classifier_block("0-3", 0.2, extends="mnist_tanh", training=training), digits(48, 10)

    def on(device, stop=None):
        def stopping(runs, step):
            if (runs.start, step) == stop:
                os.kill(os.getpid(), signal.SIGTERM)

        monkeypatch.setattr(minibatches, "fastest", lambda work: fastest(replace(work, device=device)))
        return train("moved", block, dataset, stopping)

    train("unbroken", block, dataset)
    for device, stop in ("cuda", (0, 1)), ("cpu", (1, 3)):
        with pytest.raises(SystemExit):
            on(device, stop)
    assert on("cuda") == [(range(1, 2), 4), (range(1, 2), 5), *((range(2, 4), step) for step in range(2, 6))]
    unbroken, moved = (pd.read_parquet(tmp_path / each / "losses.parquet") for each in ("unbroken", "moved"))
    pd.testing.assert_frame_equal(moved, unbroken, rtol=1e-4)
    with open_table(tmp_path / "moved/weights.parquet") as file:
        assert provenance_of(file)["parameters"]["back_end"] == "compiled_lenet, stacked_lenets"


def work_of(name, extent, device):
    block = classifier_block(extends=name)
    return Work(block.model, block.recipe, extent, network_of(block.model, extent), device)


@pytest.mark.parametrize(
    ("name", "shape", "on_a_cpu", "on_a_gpu"),
    [
        ("spirals_tanh", (2,), "compiled_mlps", "stacked_mlps"),
        ("stopping_digits", (1, 28, 28), "stacked_mlps", "stacked_mlps"),
        ("mnist_relu", (1, 28, 28), "compiled_lenet", "stacked_lenets"),
        ("mnist_relu", (3, 224, 224), "compiled_lenet", "module"),
        ("cifar10_densenet", (3, 32, 32), "compiled_densenet", "graphed_densenet"),
        ("cifar100_densenet", (3, 32, 32), "compiled_densenet", "graphed_densenet"),
    ],
)
def test_each_device_gets_its_own_back_end(name, shape, on_a_cpu, on_a_gpu):
    extent = Extent(50_000, 10_000, shape, 10)
    assert [fastest(work_of(name, extent, each)).name for each in ("cpu", "cuda")] == [on_a_cpu, on_a_gpu]


def test_a_stacks_size_follows_the_cards_memory():
    work = work_of("mnist_relu", Extent(60_000, 10_000, (1, 28, 28), 10), "cuda")
    tiny, small, large = (StackedLeNets().at_once(work, gigabytes * 1e9) for gigabytes in (0.01, 2, 40))
    assert tiny == 1 < small < 100 < large
