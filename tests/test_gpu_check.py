"""`infocurve doctor --gpu`, small and with the CPU in the GPU's place."""

import pytest
import torch
from typer.testing import CliRunner

from infocurve.cli import app
from infocurve.cli.doctor import gpu_checks
from infocurve.gpu_check.classifiers import of_classifiers
from infocurve.gpu_check.comparisons import CPU, Comparison, compare
from infocurve.training.back_ends.ensembles import Ensemble


def test_it_passes_with_the_cpu_in_the_gpus_place():
    checks = list(gpu_checks("cpu", small=True))
    assert [check.text for check in checks if check.outcome == "FAIL"] == []
    assert "the workflow at scale test trained on cpu" in [check.text for check in checks]
    assert sum(check.subject == "time" for check in checks) == 6


def test_it_fails_if_a_second_run_differs_in_one_bit():
    one, next_after = torch.ones(1), torch.nextafter(torch.ones(1), torch.tensor(2))
    answers = iter([one, one, next_after])
    passed, text = compare(Comparison("flaky", lambda _: next(answers), 1e-3, repeats=True), CPU)
    assert not passed and "from itself on a second run" in text


def no_kernel(*_):
    raise RuntimeError("CUDA error: no kernel image is available")


@pytest.mark.parametrize(
    ("name", "method", "fault"),
    [
        ("spirals_tanh", "_fetch", lambda self, rows, fetch=Ensemble._fetch: fetch(self, rows).flip(1)),
        ("spirals_tanh", "_fetch", no_kernel),
        ("resume, MLPs", "load_state_dict", lambda self, state: None),
    ],
)
def test_it_fails_where_the_device_goes_wrong(monkeypatch, name, method, fault):
    monkeypatch.setattr(Ensemble, method, fault)
    (comparison,) = (each for each in of_classifiers(small=True) if each.name == name)
    assert not compare(comparison, CPU)[0]


def test_without_a_gpu_the_command_fails(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    result = CliRunner().invoke(app, ["doctor", "--gpu"])
    assert (result.exit_code, result.output[:30]) == (1, "FAIL GPU    there is none here")
