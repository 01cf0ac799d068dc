import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import entropy
from sklearn.metrics import confusion_matrix, mutual_info_score

from infocurve.data.noise import noisy_labels
from infocurve.data.spirals import spirals
from infocurve.seeds import Stream
from infocurve.studies.plane.eigenvalues import extract_curvature
from infocurve.studies.plane.trajectories import extract_trajectory
from infocurve.training.classifier_job import train_classifiers

DATASET = spirals(4, 300, 200)
SETTINGS = {
    "extends": "spirals",
    "model": {"hidden": []},
    "training": {"epochs": 3},
    "curvature": {"steps": 2},
}


@pytest.fixture
def files(spec_of, tmp_path):
    names = ["predictions", "losses", "weights", "trajectory", "confusions", "eigenvalues"]
    files = {name: tmp_path / f"{name}.parquet" for name in names} | {"data": tmp_path / "data.npz"}
    DATASET.save(files["data"])
    train_classifiers(spec_of("train_classifier", "2-3", 0.3, **SETTINGS), files["data"], files, "cpu", 1000)
    return files


def test_the_trajectory_matches_scikit_learn(spec_of, files):
    extract_trajectory(spec_of("trajectory", "2-3", 0.3, **SETTINGS), files, files)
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


def test_eigenvalues_match_the_dense_hessian_on_the_runs_own_noisy_labels(spec_of, files):
    extract_curvature(
        spec_of("classifier_curvature", "2-3", 0.3, **SETTINGS), files, files["eigenvalues"], "cpu"
    )
    found, x = pd.read_parquet(files["eigenvalues"]), torch.tensor(DATASET.x_train).double()
    assert found.groupby("run")["step"].unique().map(list).to_dict() == {2: [0, 9], 3: [0, 9]}
    for row in pd.read_parquet(files["weights"]).itertuples():
        y = torch.tensor(noisy_labels(DATASET.y_train, 4, 0.3, Stream.TRAIN_NOISE, [row.run])[0]).long()
        hessian = torch.func.hessian(
            lambda w, y=y: torch.nn.functional.cross_entropy(x @ w[:8].view(4, 2).T + w[8:], y)
        )
        dense = torch.linalg.eigvalsh(
            hessian(torch.tensor(np.concatenate([*row.weights.values()])).double())
        ).flip(0)
        values = found.query("run == @row.run and step == @row.step")["value"]
        np.testing.assert_allclose(values, dense[:5], atol=1e-4 * dense[0].item())
