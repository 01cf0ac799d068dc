"""Extraction against brute force, from real training jobs at 14 bits."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.linalg import polar
from scipy.special import expit
from sklearn.linear_model import RidgeCV
from torch.func import functional_call

from infocurve.curvature import stacked
from infocurve.data import shards
from infocurve.data.teacher import Teacher, orthogonal_array, unpack_bits
from infocurve.models.mlp import student
from infocurve.pipeline.standalone import NAME, plan_of, student_block
from infocurve.studies.curvature.eigenvalues import extract_curvature
from infocurve.studies.curvature.errors import RIDGE_PENALTIES, array_errors, extract_test_error
from infocurve.studies.curvature.snapshot import Student
from infocurve.studies.curvature.students import student_runs
from infocurve.training.loop.blocks import Runtime
from infocurve.training.loop.students import train_students

SETTINGS = {"extends": "student", "data": {"bits": 14}, "training": {"steps": 300, "snapshot_every": 100}}


def train(folder, **settings):
    block = student_block("1-2", **SETTINGS | settings)
    inputs = {name: folder / f"{name}.parquet" for name in ("losses", "weights")}
    train_students(block, **inputs, runtime=Runtime())
    models = {}
    for row in pd.read_parquet(inputs["weights"]).itertuples():
        model = models[row.run, row.step] = block.model.build(row.run, (14,), 1).double()
        model.load_state_dict(
            {k: torch.tensor(row.weights[k]).view(v.shape) for k, v in model.state_dict().items()}
        )
    return list(student_runs(block, *inputs.values())), models


def test_the_exact_error_equals_brute_force_and_the_array_is_near(tmp_path, monkeypatch):
    monkeypatch.setattr(shards, "SHARD_BITS", 12)
    runs, models = train(tmp_path)
    block = student_block("1-2", **SETTINGS)
    shards.write_shards(Teacher.draw(block.data, 1), tmp_path / "1")
    extract_test_error(block, runs[:1], None, tmp_path / "1", tmp_path / "exact.parquet", "cpu")
    extract_test_error(block, runs, None, None, tmp_path / "array.parquet", "cpu")
    exact, array = (pd.read_parquet(tmp_path / f"{name}.parquet") for name in ("exact", "array"))
    assert exact["step"].tolist() == [step for run, step in models if run == 1]

    everything, rows = pd.read_parquet(tmp_path / "1"), Teacher.draw(block.data, 1).training_rows(50)
    rest = everything.drop(rows)
    for row in exact.itertuples():
        outputs = (
            models[1, row.step](torch.tensor(unpack_bits(rest["x"].to_numpy(), 14)))[:, 0].detach().numpy()
        )
        assert row.test_mse == pytest.approx(np.mean((outputs - rest["y"]) ** 2), rel=1e-5)
        assert row.test_mse_clean == pytest.approx(np.mean((outputs - rest["y_clean"]) ** 2), rel=1e-5)
        assert row.constant_mse == pytest.approx(
            np.mean((everything["y"][rows].mean() - rest["y"]) ** 2), rel=1e-5
        )
    np.testing.assert_allclose(array.query("run == 1")["test_mse_clean"], exact["test_mse_clean"], rtol=2e-3)
    np.testing.assert_allclose(array.query("run == 1")["test_mse"], exact["test_mse"], rtol=0.04)


def test_at_25_bits_the_array_is_near_the_full_sum():
    block, cpu = student_block(extends="student"), torch.device("cpu")
    teacher, model = Teacher.draw(block.data, 0), block.model.build(0, (25,), 1)
    fast = Student.from_snapshot([tensor.numpy() for tensor in model.state_dict().values()], 2, cpu)
    means = [
        np.mean((fast.on_range(x[0], 2**17).numpy() - teacher.targets(x)[0]) ** 2)
        for x in np.arange(2**25, dtype=np.uint32).reshape(-1, 2**17)
    ]
    estimate = array_errors([fast], teacher, teacher.training_rows(50), cpu)[0, 0]
    assert estimate == pytest.approx(np.mean(means), rel=1e-3)


@pytest.mark.parametrize(
    "settings",
    [
        {"curvature": {"steps": 2, "centred": True}},
        {"curvature": {"steps": 1, "scale": "log_likelihood"}},
        {
            "curvature": {"steps": 1},
            "training": {"steps": 20, "snapshot_every": 20, "switch": {"after": 20, "below": 9}},
        },
    ],
)
def test_eigenvalues_and_entropies_match_the_dense_matrices(tmp_path, settings):
    runs, models = train(tmp_path, **settings)
    job = plan_of(**SETTINGS | settings).student_curvature(NAME, "1-2")
    outputs = {name: tmp_path / f"{name}.parquet" for name in ("eigenvalues", "entropies")}
    extract_curvature(job.block, runs, job.curvature, **outputs, device="cpu")
    eigenvalues, entropies = (pd.read_parquet(path) for path in outputs.values())
    assert set(entropies["run"]) == {1, 2}

    for point in entropies.itertuples():
        teacher, model = Teacher.draw(job.block.data, point.run), models[point.run, point.step]
        rows, shapes = teacher.training_rows(50), {name: p.shape for name, p in model.named_parameters()}
        y = torch.tensor(teacher.targets(rows)[0 if "training" in settings and point.step < 20 else 1])

        def predict(flat, model=model, rows=rows, shapes=shapes):
            parts = flat.split([shape.numel() for shape in shapes.values()])
            named = {
                name: part.view(shape) for (name, shape), part in zip(shapes.items(), parts, strict=True)
            }
            return functional_call(model, named, torch.tensor(unpack_bits(rows, 14)))[:, 0]

        flat = torch.nn.utils.parameters_to_vector(model.parameters()).detach()
        scale = 25 / teacher.noise_variance if job.curvature.scale == "log_likelihood" else 1
        hessian = torch.func.hessian(lambda flat, y=y: (predict(flat) - y).square().mean())(flat)
        dense = scale * torch.linalg.eigvalsh(hessian).flip(0).numpy()
        found = eigenvalues.query("run == @point.run and step == @point.step")["value"]
        np.testing.assert_allclose(found, dense[: len(found)], atol=1e-4 * dense[0])
        assert point.above_threshold == (dense > 1).sum()
        assert point.submanifold_entropy == pytest.approx(-0.5 * np.log(dense[dense > 1]).sum(), abs=1e-3)
        fisher = scale * 2 / 50 * torch.linalg.svdvals(torch.func.jacrev(predict)(flat)).numpy() ** 2
        assert point.model_entropy == pytest.approx(-0.5 * np.log(fisher + 1e-6).sum())

        jacobian = torch.func.jacrev(predict)(flat)
        effect = (jacobian @ torch.linalg.eigh(hessian).eigenvectors[:, -1]).numpy()
        shift = scale * 2 * jacobian.mean(0).square().sum().item()
        assert point.shift_curvature == pytest.approx(shift, rel=1e-4)
        assert point.shift_share == pytest.approx(effect.mean() ** 2 / np.mean(effect**2), abs=1e-4)
        if job.curvature.centred:
            centred = torch.func.hessian(lambda flat, y=y: (predict(flat) - y).var(correction=0))(flat)
            dense = torch.linalg.eigvalsh(centred).flip(0).numpy()
            found = eigenvalues.query("run == @point.run and step == @point.step")["value_centred"]
            np.testing.assert_allclose(found[:5], dense[:5], atol=1e-3 * dense[0])


# The likelihood's scale multiplies the rounding of the zero eigenvalues by 80, and leaves δ as it is.
@pytest.mark.parametrize(("scale", "within"), [("mse", 1e-6), ("log_likelihood", 1e-4)])
def test_the_hessian_entropy_is_a_dense_log_determinant(tmp_path, scale, within):
    settings = SETTINGS | {
        "data": {"bits": 25},
        "curvature": {"steps": 2, "hessian_steps": 1, "scale": scale},
    }
    block, files = student_block("1-1", **settings), [tmp_path / f"{name}.parquet" for name in "lwes"]
    train_students(block, *files[:2], runtime=Runtime())
    (run,) = student_runs(block, *files[:2])
    extract_curvature(block, [run], plan_of(**settings).students[NAME].curvature, *files[2:], "cpu")
    table = pd.read_parquet(files[3]).set_index("step")
    entropies = table.hessian_entropy
    assert entropies.dropna().index.tolist() == [300]

    model = block.model.build(1, (25,), 1).double()
    weights = torch.tensor(np.concatenate(run.tensors_at([300]), axis=1)[0]).double()
    torch.nn.utils.vector_to_parameters(weights, model.parameters())
    x, y = torch.tensor(unpack_bits(run.rows, 25)), torch.tensor(run.teacher.targets(run.rows)[1])
    loss = (model(x)[:, 0] - y).square().mean() * (1 if scale == "mse" else 25 / run.teacher.noise_variance)

    def gradient(of):
        parts = torch.autograd.grad(of, list(model.parameters()), create_graph=True, materialize_grads=True)
        return torch.cat([part.flatten() for part in parts])

    hessian = torch.stack([gradient(entry).detach() for entry in gradient(loss)]).numpy()
    # The polar decomposition's second factor is |H|, found with no eigenvalue.
    expected = -0.5 * np.linalg.slogdet(polar(hessian)[1] + 1e-6 * np.eye(871)).logabsdet
    assert entropies[300] == pytest.approx(expected, abs=within, rel=0)
    values = np.linalg.eigvalsh(hessian)
    assert table.sharp_entropy[300] == pytest.approx(-0.5 * np.log(values[-50:] + 1e-6).sum())
    assert table.hessian_entropy_deci[300] == pytest.approx(-0.5 * np.log(np.abs(values) + 0.1).sum())


def test_the_later_settings_against_a_plain_network_and_scikit_learn(tmp_path):
    switch = {"after": 0, "below": 0.4, "tested_on": "noisy"}
    settings = {"extends": "later", "training": {"steps": 100, "snapshot_every": 5, "switch": switch}}
    block, files = student_block("0-3", **settings), [tmp_path / f"{name}.parquet" for name in "lws"]
    train_students(block, *files[:2], runtime=Runtime())
    runs = list(student_runs(block, *files[:2]))
    extract_test_error(block, runs, None, None, files[2], "cpu")
    steps, fresh = (
        pd.read_parquet(files[2]).set_index(["run", "step"]),
        np.random.default_rng(0).random((20_000, 50)),
    )
    assert any(run.losses["switched"][5:].any() for run in runs)
    for run in runs:
        teacher, model = run.teacher, block.model.build(0, (50,), 1).double()

        def outputs(step, x, run=run, model=model):
            weights = torch.tensor(np.concatenate(run.tensors_at([step]), axis=1)[0]).double()
            torch.nn.utils.vector_to_parameters(weights, model.parameters())
            return model(torch.tensor(x))[:, 0].detach().numpy()

        def truth(x, teacher=teacher):
            return expit(x @ teacher.first.T + teacher.first_bias) @ teacher.second + teacher.second_bias

        x, noisy, last = teacher.inputs(run.rows), teacher.targets(run.rows)[1], steps.loc[teacher.run, 100]
        assert last.train_mse_clean == pytest.approx(np.mean((outputs(100, x) - truth(x)) ** 2), rel=1e-3)
        assert last.test_mse_clean == pytest.approx(
            np.mean((outputs(100, fresh) - truth(fresh)) ** 2), rel=0.1
        )
        ridge = RidgeCV(RIDGE_PENALTIES).fit(x, noisy.astype(float))
        sample = teacher.inputs(orthogonal_array(25, teacher.run))
        assert last.ridge_mse_clean == pytest.approx(
            np.mean((ridge.predict(sample) - truth(sample)) ** 2), rel=1e-4
        )
        passed = [step for step in range(0, 101, 5) if np.mean((outputs(step, x) - noisy) ** 2) < 0.4]
        assert np.flatnonzero(run.losses["switched"])[:1].tolist() == passed[:1]


def test_a_solve_that_has_not_converged_gives_no_values_and_no_entropy(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(stacked, "Goal", partial(stacked.Goal, max_iterations=2))
    runs, _ = train(tmp_path)
    job = plan_of(**SETTINGS, curvature={"steps": 1}).student_curvature(NAME, "1-2")
    outputs = {name: tmp_path / f"{name}.parquet" for name in ("eigenvalues", "entropies")}
    extract_curvature(job.block, runs, job.curvature, **outputs, device="cpu")
    first = pd.read_parquet(outputs["entropies"]).groupby("run").head(1)
    assert first["submanifold_entropy"].isna().all()
    assert pd.read_parquet(outputs["eigenvalues"]).groupby("run").head(1)["value"].isna().all()
    assert "did not converge" in caplog.text


@pytest.mark.parametrize(
    ("hidden", "sigmoid_layers"), [([20, 12, 7], 2), ([3], 1), ([6, 11, 4], 3), ([5, 27, 13], 3)]
)
@pytest.mark.parametrize("way", ["_compiled", "_batched"])
def test_both_ways_through_a_range_give_the_networks_outputs(way, hidden, sigmoid_layers, monkeypatch):
    monkeypatch.setattr(Student, "_compiled", getattr(Student, way))  # a GPU's way, here on the CPU
    torch.manual_seed(0)
    model, x = student(25, hidden, sigmoid_layers, "uniform", 0.8), np.arange(3 * 2**13, 4 * 2**13)
    tensors = [tensor.numpy() for tensor in model.state_dict().values()]
    outputs = Student.from_snapshot(tensors, sigmoid_layers, torch.device("cpu")).on_range(x[0], len(x))
    expected = model.double()(torch.tensor(unpack_bits(x, 25)))[:, 0].detach()
    np.testing.assert_allclose(outputs, expected, atol=1e-5)
