"""`make gpu-check`, small and on the CPU."""

import pytest

from benchmarks import gpu_check
from benchmarks.harness import CPU
from infocurve.training.stacked import Ensemble


def test_it_passes_with_the_cpu_in_the_gpus_place(capsys):
    assert gpu_check.check(CPU, small=True), capsys.readouterr().out


@pytest.mark.parametrize(
    ("name", "method", "fault"),
    [
        ("spirals_tanh", "_fetch", lambda self, rows, fetch=Ensemble._fetch: fetch(self, rows).flip(1)),
        ("resume, stacked", "load_state_dict", lambda self, state: None),
    ],
)
def test_it_fails_where_the_device_goes_wrong(monkeypatch, name, method, fault):
    monkeypatch.setattr(Ensemble, method, fault)
    (check,) = (each for each in gpu_check.training_checks(small=True) if each.name == name)
    assert not gpu_check.compare(check, CPU)
