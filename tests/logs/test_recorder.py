import random
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from infocurve import InputError, Recorder, trajectory
from infocurve.schedule import logged_steps

pytestmark = pytest.mark.filterwarnings("ignore:.*examples are few")

LOOP = """
import os, sys, infocurve
folder, start, death = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
recorder = infocurve.Recorder(folder, ratio=2)
for step in range(start, 33):
    if recorder.due(step):
        for batch in range(3):
            recorder.add(step, [0, 1, 2], [0, step % 3, batch])
            if step == death:
                os.kill(os.getpid(), 9)
"""


def loop(folder, start=0, death=-1):
    return subprocess.run([sys.executable, "-c", LOOP, folder, str(start), str(death)]).returncode


def test_a_killed_run_is_readable_and_continues_to_the_same_log(tmp_path):
    assert loop(tmp_path / "whole") == 0
    whole = trajectory(tmp_path / "whole")
    assert (list(whole.step), set(whole.examples)) == ([0, 1, 2, 4, 8, 16, 32], {9})

    assert loop(tmp_path / "cut", death=16) == -signal.SIGKILL
    assert_frame_equal(trajectory(tmp_path / "cut"), whole[:5])
    assert loop(tmp_path / "cut", start=5) == 0
    assert_frame_equal(trajectory(tmp_path / "cut"), whole)


def test_recording_changes_neither_the_weights_nor_any_random_state(tmp_path):
    import torch

    def train(recorder):
        torch.manual_seed(0)
        model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Dropout(), torch.nn.Linear(8, 3))
        optimiser = torch.optim.SGD(model.parameters(), lr=0.1)
        for step in range(20):
            x, y = torch.randn(16, 4), torch.randint(3, (16,))
            logits = model(x)
            if recorder and recorder.due(step):
                recorder.add(step, y, logits)
                recorder.add(step, y, logits.bfloat16())
            optimiser.zero_grad()
            torch.nn.functional.cross_entropy(logits, y).backward()
            optimiser.step()
        return torch.nn.utils.parameters_to_vector(model.parameters())

    before = random.getstate(), repr(np.random.get_bit_generator().state)
    with Recorder(tmp_path) as recorder:
        assert torch.equal(train(recorder), train(None))
    assert (random.getstate(), repr(np.random.get_bit_generator().state)) == before
    assert set(trajectory(tmp_path).examples) == {32}


def test_due_follows_the_geometric_schedule_however_often_it_is_asked(tmp_path):
    recorder = Recorder(tmp_path, ratio=1.5)
    assert [step for step in range(100) if recorder.due(step)] == logged_steps(100, 1.5)[:-1]
    assert recorder.due(9)
    coarse = Recorder(tmp_path, ratio=2)
    assert [step for step in range(0, 100, 10) if coarse.due(step)] == [0, 10, 20, 40, 70]


def test_runs_and_splits_share_a_folder_that_pandas_opens(tmp_path):
    reused = np.array(["cat", "猫"])
    for run in ("../a", "$x_1$"):
        with Recorder(tmp_path, run) as recorder:
            for split in ("train", "test", "train"):
                recorder.add(3, reused, ["cat", "cat"], split=split, y_clean=reused)
    assert pd.read_parquet(tmp_path).groupby(["run", "split"]).size().to_dict() == {
        (run, split): size for run in ("../a", "$x_1$") for split, size in (("train", 4), ("test", 2))
    }
    assert set(trajectory(tmp_path).error_clean) == {0.5}


def test_a_later_recorder_adds_a_split_without_replacing_the_other(tmp_path):
    for split in ("test", "train"):
        with Recorder(tmp_path) as recorder:
            recorder.add(0, [0, 1], [0, 1], split=split)
    assert list(trajectory(tmp_path).split) == ["test", "train"]


def test_steps_left_by_a_longer_run_of_the_same_name_are_reported(tmp_path):
    def record(steps):
        with Recorder(tmp_path) as recorder:
            for step in range(steps):
                recorder.add(step, [0, 1], [0, 1])

    record(3)
    with pytest.warns(UserWarning, match="still holds steps after 1"):
        record(2)


def test_a_buffer_may_be_reused(tmp_path):
    buffer = np.array([0, 1])
    with Recorder(tmp_path) as recorder:
        recorder.add(0, [0, 1], buffer)
        buffer[:] = 7
    assert list(pd.read_parquet(tmp_path).y_pred) == [0, 1]


@pytest.mark.filterwarnings("ignore:step 1 was cut short")
@pytest.mark.parametrize(("batches", "kept"), [(1, [0]), (2, [0, 1])])
def test_an_exception_keeps_the_last_step_only_if_it_is_whole(tmp_path, batches, kept):
    with pytest.raises(KeyboardInterrupt), Recorder(tmp_path) as recorder:
        for step in [0, 0] + [1] * batches:
            recorder.add(step, [0, 1], [0, 0])
        raise KeyboardInterrupt
    assert list(trajectory(tmp_path).step) == kept


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((0.5, [0], [0]), "whole number"),
        ((-1, [0], [0]), "whole number"),
        ((2, [0, 1], [0]), "2 labels, but 1 values in y_pred"),
        ((2, [0], [[np.nan, 1]]), "y_pred at step 2 has NaN"),
        ((2, [0], [0.7]), "holds 0.7"),
        ((2, [None], [0]), "missing value"),
        ((2, ["cat"], ["cat"]), "differs from the first"),
        ((0, [0], [0]), "step 0 is already written"),
    ],
)
def test_a_mistake_is_refused_at_once(tmp_path, arguments, cause):
    with Recorder(tmp_path) as recorder:
        recorder.add(0, [0], [1])
        recorder.add(1, [0], [1])
        with pytest.raises(InputError, match=cause):
            recorder.add(*arguments)


def test_a_log_of_format_1_opens_and_continues(tmp_path):
    for part in (Path(__file__).parents[1] / "formats/recorder_v1").iterdir():
        (tmp_path / part.name).write_bytes(part.read_bytes())
    assert list(trajectory(tmp_path).error) == [0.5, 0.25, 0]
    with Recorder(tmp_path, "first", ratio=2) as recorder:
        assert not recorder.due(3)
        recorder.add(2, [0, 1], [1, 0])
    assert list(trajectory(tmp_path).error) == [0.5, 0.25, 1]
