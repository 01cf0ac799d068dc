import os
import signal
import tempfile

import pytest
import torch

from infocurve import InputError
from infocurve.devices import choice, gpus
from infocurve.devices.gpus import turn_on_a_gpu
from infocurve.pipeline.call import Call
from infocurve.pipeline.runner import _device_for


def device_for(wanted):
    with _device_for(Call("", {}, {}, "", wanted, 1, 1, 0)) as device:
        return device


@pytest.mark.parametrize(
    ("choose", "expected"),
    [
        (lambda _: torch.device("cuda"), "cuda"),
        (lambda _: torch.device("cpu"), "cpu"),
        (lambda _: os.kill(os.getpid(), signal.SIGKILL), "cpu"),
    ],
)
def test_a_job_tries_its_gpu_in_a_fork(monkeypatch, tmp_path, choose, expected):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    monkeypatch.setattr(choice, "choose_device", choose)
    assert (device_for("auto"), device_for("cpu"), device_for(None)) == (expected, "cpu", "cpu")


def test_a_job_that_must_have_a_gpu_is_told_why_it_has_none(monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "99")
    with pytest.raises(InputError, match="device is cuda, but PyTorch"):
        device_for("cuda")


def test_jobs_fill_idle_gpus_first_and_then_wait(monkeypatch, tmp_path):
    def wait(_):
        raise TimeoutError

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(gpus, "visible_gpus", lambda: ["0", "1"])
    monkeypatch.setattr(gpus.time, "sleep", wait)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1")
    with turn_on_a_gpu(1):
        assert os.environ["CUDA_VISIBLE_DEVICES"] == "0"
        for _ in range(2):
            with turn_on_a_gpu(1):
                assert os.environ["CUDA_VISIBLE_DEVICES"] == "1"
                with pytest.raises(TimeoutError), turn_on_a_gpu(1):
                    pass
