"""The exact pass's Triton kernel: under Triton's interpreter, compiled for real cards, and when it fails."""

import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from infocurve.data.teacher import unpack_bits
from infocurve.models.mlp import student
from infocurve.studies.curvature import exact_pass
from infocurve.studies.curvature.snapshot import Student

CPU, SEEN = torch.device("cpu"), np.array([5, 4100, 8191])


def problem(hidden=(20, 12, 7), sigmoid_layers=2):
    """Return three students, two shards, and the errors by a plain forward pass in float64."""
    torch.manual_seed(0)
    models = [student(25, hidden, sigmoid_layers, "uniform", 0.8) for _ in range(3)]
    models[2][-1].bias.data.fill_(torch.nan)
    clean, noisy = np.random.default_rng(0).normal(size=(2, 2**13)).astype(np.float32)
    shards = [(start, clean[start : start + 2**12], noisy[start : start + 2**12]) for start in (0, 2**12)]
    weights = ([each.numpy() for each in model.state_dict().values()] for model in models)
    students = [Student.from_snapshot(each, sigmoid_layers, CPU) for each in weights]
    x = torch.tensor(unpack_bits(np.arange(2**13), 25)).double()
    outputs = np.stack([model.double()(x)[:, 0].detach() for model in models])
    squares = np.square(outputs[:, None] - np.stack([clean, noisy]))
    return students, shards, np.delete(squares, SEEN, axis=2).mean(axis=2)


def under_the_interpreter(folder):
    exact_pass._STUDENTS_AT_ONCE = 2
    for hidden in (20, 12, 7), (3, 33):
        students, shards, expected = problem(hidden)
        checkpoint = Path(folder, f"{len(hidden)}.npz")
        exact_pass.exact_errors(students, shards[:1], SEEN, CPU, checkpoint, kernel=True)
        found = exact_pass.exact_errors(students, shards, SEEN, CPU, checkpoint, kernel=True)
        np.testing.assert_allclose(found, expected, rtol=1e-5)
    assert "infocurve.studies.curvature.triton_sums" in sys.modules


def test_the_kernel_gives_a_plain_passs_errors_with_a_resume_in_the_middle(tmp_path):
    pytest.importorskip("triton")
    # The interpreter is chosen when Triton is imported.
    subprocess.run(
        [sys.executable, __file__, tmp_path], env=os.environ | {"TRITON_INTERPRET": "1"}, check=True
    )


@pytest.mark.parametrize("capability", [75, 90])
def test_the_kernel_compiles_for_an_old_card_and_a_new_one(capability, tmp_path, monkeypatch):
    triton = pytest.importorskip("triton")
    from triton.backends.compiler import GPUTarget

    from infocurve.studies.curvature.triton_sums import _sums

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    sizes = {"HIGHS": 512, "LOWS": 2048, "ROWS": 64, "FIRST": 32, "SECOND": 16}
    types = {name: "constexpr" if name in sizes else "*fp32" for name in _sums.arg_names} | {"out": "*fp64"}
    source = triton.compiler.ASTSource(_sums, types, sizes)
    assert triton.compile(source, GPUTarget("cuda", capability, 32)).asm["cubin"]


def without_a_compiler(layers):
    raise RuntimeError("Failed to find C compiler.")


@pytest.mark.parametrize(
    ("kernel", "told"),
    [
        (without_a_compiler, "Failed to find C compiler"),
        (lambda layers: lambda *_: torch.ones(len(layers), 2).double(), "differ from the plain ones"),
        (None, "import of infocurve.studies.curvature.triton_sums halted"),
    ],
)
def test_a_kernel_that_is_missing_fails_or_is_wrong_gives_way_to_the_plain_pass(
    kernel, told, monkeypatch, caplog
):
    module = kernel and SimpleNamespace(LOW_ROWS=2**11, WIDEST=64, KernelSums=kernel)
    monkeypatch.setitem(sys.modules, "infocurve.studies.curvature.triton_sums", module)
    checked = exact_pass._CheckedKernel
    monkeypatch.setattr(exact_pass, "_CheckedKernel", lambda students, is_required: checked(students, False))
    students, shards, expected = problem()
    np.testing.assert_allclose(
        exact_pass.exact_errors(students, shards, SEEN, CPU, kernel=True), expected, 1e-5
    )
    assert caplog.text.count(told) == 1


def test_students_of_another_depth_take_the_plain_pass():
    pytest.importorskip("triton")
    students, shards, expected = problem((6, 5, 4), sigmoid_layers=3)
    np.testing.assert_allclose(
        exact_pass.exact_errors(students, shards, SEEN, CPU, kernel=True), expected, 1e-5
    )


if __name__ == "__main__":
    under_the_interpreter(sys.argv[1])
