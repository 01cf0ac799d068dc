"""Any regression against the loop that a PyTorch user would write, and what is refused."""

import os
import signal

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.datasets import load_diabetes
from torch.nn.functional import huber_loss, mse_loss

import infocurve
from infocurve import InputError
from infocurve.config.schema import Regression, TeacherStudent
from infocurve.data.dataset import Dataset
from infocurve.pipeline.jobs import Files
from infocurve.pipeline.standalone import NAME, plan_of
from infocurve.storage.parquet import gather
from infocurve.storage.schemas import STEPS
from infocurve.storage.weights import read_weights
from infocurve.studies.curvature.runs import summarise_runs
from infocurve.training.loop.blocks import Runtime
from infocurve.training.loop.inputs import batch_order
from infocurve.training.loop.regressors import Regressors

ADAM = {"optimizer": "adam", "rate": 0.01, "batch_size": 64, "epochs": 12, "validation": 0.1}


@pytest.fixture
def table(tmp_path):
    load_diabetes(as_frame=True).frame.to_csv(tmp_path / "diabetes.csv", index=False)
    return {"kind": "table", "path": str(tmp_path / "diabetes.csv"), "label": "target", "task": "regression"}


def train(folder, seeds="1-1", **experiment):
    plan, inputs = plan_of(**experiment), {}
    if plan.data_files(NAME):
        source = plan.regressions[NAME].data
        source.load([source.path]).save(folder / "data.npz")
        inputs = {"data": [folder / "data.npz"]}
    outputs = {name: [folder / f"{name}.parquet"] for name in ("losses", "weights")}
    plan.train_regression(NAME, seeds).run(Files(inputs), Files(outputs), Runtime())
    return plan, Files(inputs | outputs), pd.read_parquet(folder / "losses.parquet")


@pytest.mark.parametrize(("loss", "function"), [("mse", mse_loss), ("torch.nn:HuberLoss", huber_loss)])
def test_a_table_under_adam_follows_a_plain_loop_and_stops_at_sigma(tmp_path, table, loss, function):
    experiment = {"model": {"kind": "mlp", "hidden": [16]}, "training": ADAM | {"loss": loss}}
    plan, _, logged = train(tmp_path, data=table | {"sigma": 56}, **experiment)
    data, raw = Dataset.load(tmp_path / "data.npz"), pd.read_csv(table["path"])
    assert data.y_train.tolist() == raw["target"][data.rows_train].tolist()

    x, y, fitted = torch.tensor(data.x_train), torch.tensor(data.y_train), 318
    mean, deviation = y.mean(), y.std(correction=0)
    model = plan.regressions[NAME].model.build(1, (10,), 1)
    optimizer, errors, answers = torch.optim.Adam(model.parameters(), 0.01), [], []
    batches = [rows.long() for epoch in range(12) for rows in batch_order(1, epoch, fitted).split(64)]
    for rows in [*batches, batches[0]]:
        train_outputs, test_outputs = (
            model(each)[:, 0].detach() * deviation + mean for each in (x, torch.tensor(data.x_test))
        )
        squares = (train_outputs - y).square()
        errors.append(
            [
                squares[:fitted].mean(),
                squares[fitted:].mean(),
                mse_loss(test_outputs.double(), torch.tensor(data.y_test)),
            ]
        )
        answers.append(test_outputs)
        optimizer.zero_grad()
        function(model(x[rows])[:, 0], ((y[rows] - mean) / deviation).float()).backward()
        optimizer.step()
    errors = np.array(errors)
    assert {*range(0, 61, 5)} <= {*logged["step"]}
    np.testing.assert_allclose(
        logged[["train_mse", "validation_mse", "test_mse"]], errors[logged["step"]], rtol=1e-4
    )

    (run,) = summarise_runs(gather([tmp_path / "losses.parquet"], STEPS).to_pandas(), logged).to_pylist()
    stop = next(step for step in logged["step"] if errors[step, 0] <= 56**2)
    assert 0 < run["crossing_step"] == stop < 60
    assert run["excess_error"] == pytest.approx(
        errors[stop, 2] / errors[logged["step"], 2].min() - 1, abs=1e-4
    )
    predicted = infocurve.load_model(tmp_path, step=stop).predict(raw.iloc[data.rows_test])
    np.testing.assert_allclose(predicted, answers[stop], rtol=1e-4)


def test_a_student_in_the_general_learner_follows_the_stacked_descent(tmp_path):
    logs = {}
    for name, recipe in ("stacked", {}), ("general", {"optimizer": "sgd"}):
        (tmp_path / name).mkdir()
        plan, _, logs[name] = train(
            tmp_path / name, "2-3", extends="student", training={"steps": 60} | recipe
        )
        assert type(plan.config.experiments[NAME]) is (Regression if recipe else TeacherStudent)
    for column in "run", "step", "noise", "train_mse", "teacher_mse":
        np.testing.assert_allclose(logs["general"][column], logs["stacked"][column], rtol=1e-4)


def test_a_resumed_regression_keeps_its_stop(tmp_path, table, monkeypatch):
    experiment = {"data": table | {"sigma": 56}, "model": {"kind": "mlp"}, "training": ADAM, "snapshots": 2}
    unbroken = train(tmp_path, **experiment)[2], [*read_weights(tmp_path / "weights.parquet")]
    assert len(unbroken[1][0][1]) == 3
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        update = Regressors.update
        patch.setattr(
            Regressors,
            "update",
            lambda self, step: (update(self, step), step == 50 and os.kill(os.getpid(), signal.SIGTERM)),
        )
        train(tmp_path, **experiment)
    pd.testing.assert_frame_equal(train(tmp_path, **experiment)[2], unbroken[0], check_exact=True)
    np.testing.assert_equal([*read_weights(tmp_path / "weights.parquet")], unbroken[1])


@pytest.mark.parametrize(("scale", "factor"), [("mse", 1), ("log_likelihood", 354 / 2 / 56**2)])
def test_the_curvature_of_a_linear_fit_is_that_of_its_inputs(tmp_path, table, scale, factor):
    curvature = {"k": 3, "steps": 2, "scale": scale, "threshold": 1e6}
    experiment = {
        "model": {"kind": "mlp", "hidden": []},
        "training": ADAM | {"validation": 0},
        "curvature": curvature,
    }
    plan, inputs, _ = train(tmp_path, data=table | {"sigma": 56}, **experiment)
    outputs = Files({name: [tmp_path / f"{name}.parquet"] for name in ("eigenvalues", "entropies")})
    plan.student_curvature(NAME, "1-1").run(inputs, outputs, Runtime())
    data = Dataset.load(tmp_path / "data.npz")
    x = np.column_stack([data.x_train, np.ones(354)])
    expected = np.linalg.eigvalsh(2 * x.T @ x / 354)[:-4:-1] * (
        1 if scale == "mse" else factor * data.y_train.var()
    )
    found = pd.read_parquet(outputs["eigenvalues"]).pivot(index="step", columns="rank", values="value")
    np.testing.assert_allclose(found, [expected] * 3, rtol=1e-3)  # the first step, the stop and the last


def test_a_measurement_gets_the_model_with_the_shape_that_its_author_gave_it(tmp_path, table, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(
        "from torch import nn\n"
        "def net(): return nn.Sequential(nn.Linear(10, 1), nn.Flatten(0))\n"
        "def error(model, inputs, labels): return (model(inputs) - labels).square().mean()"
    )
    settings = {"model": {"kind": "mine:net"}, "measure": ["mine:error", "gradient_norm", "output_spread"]}
    plan, inputs, losses = train(tmp_path, data=table, training=ADAM | {"validation": 0}, **settings)
    plan.measurements(NAME, "1-1").run(inputs, Files({"table": [tmp_path / "found.parquet"]}), Runtime())
    found = pd.read_parquet("found.parquet").query("name == 'error'").merge(losses, on="step")
    in_the_labels_units = found["value"] * Dataset.load("data.npz").y_train.var()
    np.testing.assert_allclose(in_the_labels_units, found["train_mse"], rtol=1e-4)
    assert len(found) > 10


def test_runs_that_diverge_are_marked_and_enter_no_mean(tmp_path, table, caplog):
    logs = []
    for run, rate in enumerate([0.01, 30]):
        (folder := tmp_path / str(run)).mkdir()
        recipe = ADAM | {"optimizer": "sgd", "rate": rate}
        logs.append(train(folder, f"{run}-{run}", data=table, model={"kind": "mlp"}, training=recipe)[2])
    runs = summarise_runs(pd.concat(logs), pd.concat(logs)).to_pandas()
    assert runs["diverged"].tolist() == runs["excess_error"].isna().tolist() == [False, True]
    assert runs["crossing_step"].isna().all() and "1 of 2 runs of standalone diverged" in caplog.text


@pytest.mark.parametrize("kind", ["table", "arrays"])
@pytest.mark.parametrize(
    ("labels", "task", "expected"),
    [
        (np.arange(300) % 100, None, 100),
        (np.arange(300) % 12 * 7, None, 12),
        (np.arange(300) % 60 + 18, None, "data.task: regression"),
        (np.arange(300) % 200, None, "data.task: regression"),
        (np.arange(300) % 3 / 2, None, "data.task: regression"),
        (np.arange(300) % 60 + 18, "classification", 60),
        (np.arange(300) % 60 + 18, "regression", 0),
        (np.array(["a", "b"] * 150), "regression", "finite number"),
    ],
)
def test_numbers_that_may_be_measurements_need_a_task(tmp_path, kind, labels, task, expected):
    x = np.random.default_rng(0).normal(size=300)
    pd.DataFrame({"x": x, "y": labels}).to_csv(tmp_path / "table.csv", index=False)
    np.savez(tmp_path / "arrays.npz", x_train=x, y_train=labels, x_test=x, y_test=labels)
    data = {"kind": kind, "path": str(next(tmp_path.glob(f"{kind}.*"))), "task": task}
    plan = plan_of(data=data | ({"label": "y"} if kind == "table" else {}), model={"kind": "mlp"})
    source = plan.config.experiments[NAME].data
    if isinstance(expected, int):
        assert source.load([source.path]).classes == expected
    else:
        with pytest.raises(InputError, match=expected):
            source.load([source.path])


def test_a_column_that_is_the_target_in_other_units_is_refused(table):
    pd.read_csv(table["path"]).eval("logged = log(target)").to_csv(table["path"], index=False)
    source = plan_of(data=table, model={"kind": "mlp"}).regressions[NAME].data
    with pytest.raises(InputError, match="'logged' is the label again"):
        source.load([source.path])
