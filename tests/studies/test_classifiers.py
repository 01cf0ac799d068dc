import os
import signal

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import entropy
from sklearn.metrics import confusion_matrix, mutual_info_score

from infocurve.data.seeds import Stream
from infocurve.data.synthetic import spirals
from infocurve.models.kinds import Mlp
from infocurve.pipeline.jobs import ExtractTrajectory, Files, TrainClassifiers
from infocurve.pipeline.standalone import NAME, classifier_block, plan_of
from infocurve.studies import spectra
from infocurve.training.loop.blocks import Runtime
from infocurve.training.recipes.noise import Symmetric

DATASET = spirals(4, 300, 200)
SETTINGS = {
    "extends": "spirals",
    "model": {"hidden": []},
    "training": {"epochs": 3},
    "curvature": {"steps": 2},
}


def run(job, files):
    named = Files({name: [path] for name, path in files.items()})
    job.run(named, named, Runtime())


def train(folder, **settings):
    names = ["predictions", "losses", "weights", "transitions", "scores", "changes"]
    names += ["trajectory", "confusions", "eigenvalues"]
    files = {name: folder / f"{name}.parquet" for name in names} | {"data": folder / "data.npz"}
    DATASET.save(files["data"])
    block = classifier_block("2-2" if settings else "2-3", 0.3, **SETTINGS | settings)
    run(TrainClassifiers(block=block), files)
    return files


@pytest.fixture
def files(tmp_path):
    return train(tmp_path)


def test_a_lazy_model_has_the_eigenvalues_of_the_plain_one(tmp_path):
    found = []
    for kind, more in ("LazyLinear", {}), ("Linear", {"in_features": 2}):
        model = {"kind": f"torch.nn:{kind}", "args": {"out_features": 4} | more}
        files = train(tmp_path / kind, model=model)
        run(plan_of(**SETTINGS | {"model": model}).classifier_curvature(NAME, "0.3", "2-3"), files)
        found.append(pd.read_parquet(files["eigenvalues"])["value"])
    np.testing.assert_allclose(*found)


def test_hes_initialisation_has_variance_two_over_the_fan_in_and_no_bias():
    layer = Mlp(kind="mlp", hidden=[400], init="he").build(0, (50,), 3)[1]
    assert layer.weight.var().item() == pytest.approx(2 / 50, rel=0.03) and not layer.bias.any()


def test_the_trajectory_matches_scikit_learn(files):
    run(ExtractTrajectory(experiment=NAME, estimator="plugin"), files)
    trajectory, cells = (
        pd.read_parquet(files[name]).set_index(["run", "step"]) for name in ("trajectory", "confusions")
    )
    for key, log in pd.read_parquet(files["predictions"]).groupby(["run", "step"]):
        point, h_pred = trajectory.loc[key], entropy(log["y_pred"].value_counts())
        assert point["h_pred"] == pytest.approx(h_pred)
        assert point["h_pred_given_label"] == pytest.approx(
            h_pred - mutual_info_score(log["y_true"], log["y_pred"])
        )
        assert point["h_pred_given_clean"] == pytest.approx(
            h_pred - mutual_info_score(log["y_clean"], log["y_pred"])
        )
        assert point["error_clean"] == pytest.approx((log["y_clean"] != log["y_pred"]).mean())
        assert point["noise_rate"] == pytest.approx((log["y_clean"] != log["y_true"]).mean())
        for label, count in {"y_true": "count", "y_clean": "count_clean"}.items():
            own = cells.loc[[key]]
            table = confusion_matrix(own["label"], own["y_pred"], sample_weight=own[count])
            np.testing.assert_array_equal(table, confusion_matrix(log[label], log["y_pred"]))


def test_eigenvalues_match_the_dense_hessian_on_the_runs_own_noisy_labels(files):
    run(plan_of(**SETTINGS).classifier_curvature(NAME, "0.3", "2-3"), files)
    found, x = pd.read_parquet(files["eigenvalues"]), torch.tensor(DATASET.x_train).double()
    assert found.groupby("run")["step"].unique().map(list).to_dict() == {2: [0, 9], 3: [0, 9]}
    for row in pd.read_parquet(files["weights"]).query("step in (0, 9)").itertuples():
        y = torch.tensor(
            Symmetric(rate=0.3).labels(DATASET.y_train, 4, Stream.TRAIN_NOISE, [row.run])[0]
        ).long()
        hessian = torch.func.hessian(
            lambda w, y=y: torch.nn.functional.cross_entropy(x @ w[:8].view(4, 2).T + w[8:], y)
        )
        dense = torch.linalg.eigvalsh(
            hessian(torch.tensor(np.concatenate([*row.weights.values()])).double())
        ).flip(0)
        values = found.query("run == @row.run and step == @row.step")["value"]
        np.testing.assert_allclose(values, dense[:5], atol=1e-4 * dense[0].item())


def test_a_terminated_curvature_job_goes_on_where_it_was(files, monkeypatch):
    job, solves, solve = (
        plan_of(**SETTINGS).classifier_curvature(NAME, "0.3", "2-3"),
        [],
        spectra.spectrum,
    )
    run(job, files)
    whole = pd.read_parquet(files["eigenvalues"])

    def counted(*arguments, **options):
        solves.append(options["batch_size"])
        if len(solves) == 3:
            os.kill(os.getpid(), signal.SIGTERM)
        return solve(*arguments, **options)

    monkeypatch.setattr(spectra, "spectrum", counted)
    with pytest.raises(SystemExit):
        run(job, files)
    run(job, files)
    assert solves == [128] * 4
    columns = ["run", "step", "rank", "value"]
    pd.testing.assert_frame_equal(pd.read_parquet(files["eigenvalues"])[columns], whole[columns], atol=1e-4)
