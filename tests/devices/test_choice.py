import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from infocurve import InputError, load_model
from infocurve.devices import choice
from infocurve.devices.choice import choose_device
from infocurve.devices.generators import forked_random, started_gpus


def test_cuda_is_never_quietly_replaced(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert choose_device("auto").type == "cpu"
    with pytest.raises(InputError, match="no GPU"):
        choose_device("cuda")


def pretend(monkeypatch, capability=(7, 0), failure=None, built=True):
    def ones(*_, **__):
        if failure:
            raise RuntimeError(failure)
        return torch.zeros(1)

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    monkeypatch.setattr(torch, "ones", ones)
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: built)
    monkeypatch.setattr(choice, "_turn_off_tf32", lambda: None)
    monkeypatch.setattr(choice, "ask_for_repeatable_kernels", lambda: None)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: built and not failure)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: capability)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "Tesla V100")
    monkeypatch.setattr(
        torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_80", "sm_86", "sm_90", "compute_120"]
    )


@pytest.mark.parametrize(
    ("gpu", "told"),
    [
        ({}, "V100 is sm_70, .* built for sm_75 to sm_120.*cu126"),
        (
            {"failure": "The NVIDIA driver on your system is too old (found version 12020). Please"},
            "too old.*cu126",
        ),
        ({"failure": "CUDA error: out of memory"}, "out of memory.*jobs_per_gpu"),
        (
            {"failure": "Found no NVIDIA driver on your system. Please"},
            "cannot start the GPU .Found no NVIDIA",
        ),
        ({"built": False}, "built without CUDA"),
    ],
)
def test_an_unusable_gpu_is_named_and_never_held_in_silence(monkeypatch, gpu, told):
    pretend(monkeypatch, **gpu)
    with pytest.raises(InputError, match=told):
        choose_device("cuda")
    with pytest.warns(UserWarning, match=f"running on the CPU.*{told}"):
        assert choose_device("auto").type == "cpu"


@pytest.mark.parametrize("capability", [(7, 5), (8, 9), (13, 0)])
def test_a_gpu_that_the_build_runs_on_is_used(monkeypatch, capability):
    pretend(monkeypatch, capability)
    assert choose_device("auto").type == "cuda"


def test_a_gpu_gets_deterministic_kernels_and_no_tf32_however_that_was_turned_on():
    code = """
import torch
from infocurve.devices import choice
choice.gpu_fault, b = str, torch.backends
for turn_on in "pass", "torch.set_float32_matmul_precision('medium')", "b.fp32_precision = 'tf32'":
    exec(turn_on)
    assert b.cuda.matmul.allow_tf32 or "fp32" in turn_on
    choice.choose_device("cuda")
    assert {each.fp32_precision for each in (b.cuda.matmul, b.cudnn.conv, b.cudnn.rnn)} == {"ieee"}
    assert not b.cuda.matmul.allow_tf32 and not b.cudnn.allow_tf32
    assert torch.are_deterministic_algorithms_enabled() and not b.cudnn.benchmark
    assert not torch.is_deterministic_algorithms_warn_only_enabled()
"""
    environment = os.environ | {"TORCH_ALLOW_TF32_CUBLAS_OVERRIDE": "1"}
    subprocess.run([sys.executable, "-c", code], env=environment, check=True)


def test_an_operation_without_a_deterministic_kernel_is_named_and_then_allowed(caplog, monkeypatch):
    monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    monkeypatch.setattr(torch.utils.deterministic, "fill_uninitialized_memory", True)
    done = []
    try:
        choice.ask_for_repeatable_kernels()
        choice.repeatably(lambda: done.append(torch.zeros(2).put_(torch.tensor([1]), torch.ones(1))))
    finally:
        torch.use_deterministic_algorithms(False)
    assert [each.tolist() for each in done] == [[0, 1]]
    assert "no deterministic GPU kernel for put_" in caplog.text


@pytest.fixture
def states(monkeypatch):
    """The generators of two pretended GPUs."""
    states = {torch.device("cuda", 0): "first", torch.device("cuda", 1): "second"}
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "get_rng_state", states.get)
    monkeypatch.setattr(torch.cuda, "set_rng_state", lambda state, gpu: states.update({gpu: state}))
    monkeypatch.setattr(
        torch.cuda, "manual_seed_all", lambda seed: states.update(dict.fromkeys(states, seed))
    )
    return states


def test_loading_a_model_leaves_the_gpus_generators_alone(states):
    load_model(Path(__file__).parents[1] / "formats/classifier_v1")
    assert list(states.values()) == ["first", "second"]


def test_a_fork_draws_from_its_seed_and_restores_every_generator(states):
    before = torch.get_rng_state()
    with forked_random(7):
        assert torch.rand(3).equal(torch.rand(3, generator=torch.Generator().manual_seed(7)))
        assert list(states.values()) == ["first", "second"]
    with forked_random(devices=started_gpus()):
        torch.manual_seed(3)
        assert list(states.values()) == [3, 3]
    assert list(states.values()) == ["first", "second"]
    assert torch.get_rng_state().equal(before)
