import json
import re
import warnings

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from scipy.special import log_softmax
from sklearn.metrics import average_precision_score

from infocurve import InputError, audit
from infocurve.data.dataset import Dataset
from infocurve.data.given_labels import read_labels
from infocurve.data.table import table
from infocurve.pipeline.jobs import TrainClassifiers
from infocurve.pipeline.standalone import classifier_block
from infocurve.report.audit import write_experiments_page
from infocurve.storage.parquet import read_table, write_table, written_by
from infocurve.storage.weights import read_weights
from infocurve.studies.audits import audit_block
from infocurve.studies.plane.trajectories import measure_block
from infocurve.tables.write import write_csv
from infocurve.training.loop.blocks import Runtime
from infocurve.training.loop.classifiers import Classifiers, train_classifiers

RAW = ("predictions", "losses", "weights", "scores", "changes")
RECIPE = {"optimizer": "adam", "rate": 0.01, "batch_size": 50, "epochs": 12, "log_ratio": 1.0001}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """A user's table, in which row n is of class `abc`[n % 3]."""
    folder, classes = tmp_path_factory.mktemp("table"), np.arange(750) % 3
    features = np.random.default_rng(0).normal(size=(750, 40)) + 4 * np.eye(3, 40)[classes]
    pd.DataFrame(features).add_prefix("f").assign(kind=np.array([*"abc"])[classes]).to_parquet(
        folder / "t.pq"
    )
    table([folder / "t.pq"], "kind", [], [], "refuse", 0.2).save(folder / "data.npz")
    return folder / "data.npz"


def train(data, folder, audited=True, recorded=True, **recipe):
    model = {"kind": "mlp", "hidden": [64], "activation": "tanh"}
    block = classifier_block(
        "3-4", 0.25, data={"kind": "spirals"}, model=model, training=RECIPE | recipe, audit=audited
    )
    paths = [folder / f"{name}.parquet" for name in RAW]
    logs = {path.stem: path for path in (*paths, folder / "transitions.parquet")}
    with written_by(TrainClassifiers(block=block).model_dump(mode="json") if recorded else {}):
        train_classifiers(block, data, logs, Runtime("cpu", 0, "same"))
    return dict(zip(RAW, map(read_table, paths), strict=True))


@pytest.fixture(autouse=True)
def rare_checkpoints(monkeypatch):
    monkeypatch.setattr("infocurve.training.loop.driver.Checkpoint.due", lambda self: False)


def test_an_audit_changes_no_training_and_survives_a_resume(data, tmp_path, monkeypatch):
    plain, whole = train(data, tmp_path / "plain", audited=False), train(data, tmp_path / "whole")
    assert len(plain["scores"]) == 0 and len(whole["changes"]) == 2 * 11
    assert all(plain[name].equals(whole[name]) for name in ("predictions", "weights"))

    steps, update = [], Classifiers.update

    def dying_once(learner, step):
        steps.append(step)
        if len(steps) == 42:
            raise KeyboardInterrupt
        update(learner, step)

    monkeypatch.setattr(Classifiers, "update", dying_once)
    monkeypatch.setattr("infocurve.training.loop.driver.Checkpoint.due", lambda self: len(steps) == 30)
    with pytest.raises(KeyboardInterrupt):
        train(data, tmp_path / "cut")
    resumed = train(data, tmp_path / "cut")
    assert steps[42] == 30
    assert all(resumed[name].equals(whole[name]) for name in ("predictions", "weights", "scores", "changes"))


def test_runs_are_scored_against_the_noise_put_in_under_the_users_own_rows(data, tmp_path):
    raw, dataset = train(data, tmp_path), Dataset.load(data)
    _, _, tensors = next(read_weights(tmp_path / "weights.parquet"))
    first, first_bias, second, second_bias = (tensor[-1] for tensor in tensors.values())
    logits = np.tanh(dataset.x_train @ first.reshape(64, -1).T + first_bias) @ second.reshape(3, -1).T
    last = raw["scores"].to_pandas().query("run == 3 and step == step.max()")
    expected = log_softmax(logits + second_bias, 1)[last.id, last.y_true]
    np.testing.assert_allclose(last.label_log_p, expected, atol=1e-4)

    files = {name: tmp_path / f"{name}.parquet" for name in (*RAW, "trajectory", "a", "s", "t")}
    trajectory, _ = measure_block("standalone", "plugin", data, files["predictions"], files["losses"])
    write_table(trajectory, files["trajectory"])
    audit_block(data, *(files[name] for name in ("scores", "changes", "trajectory", "a", "s", "t")))
    audits, suspects = pd.read_parquet(files["a"]).set_index("run"), pd.read_parquet(files["s"])
    assert (suspects.clean == np.array([*"abc"])[suspects.id % 3]).all()
    for run, rows in suspects.groupby("run"):
        wrong, row = rows.label != rows.clean, audits.loc[run]
        assert row.true_rate == wrong.mean() == pytest.approx(row.rate, abs=0.06)
        assert 0.9 < row.average_precision == pytest.approx(average_precision_score(wrong, rows.score))
        assert row.rate == pytest.approx(audit(files["scores"], run=run).rate)
        error = pd.read_parquet(files["trajectory"]).query("run == @run").set_index("step").error_clean
        assert row.stop_cost == error[row.stop_step] - error.min() < 0.06

    write_experiments_page(files["scores"], data, tmp_path / "audit.html", tmp_path / "shown.parquet")
    shown = audit(tmp_path / "shown.parquet")
    assert shown.summary().split(".\n")[0] in (tmp_path / "audit.html").read_text(encoding="utf-8")
    page = json.loads(
        re.search(r'id="data"[^>]*>(.*?)</script>', (tmp_path / "audit.html").read_text("utf-8"))[1]
    )
    answers = [[*item["row"][:2], "abc"[int(item["id"]) % 3], *item["row"][2:]] for item in page["items"]]
    assert "from 200 random checks" in str(shown.checked(pd.DataFrame(answers, columns=page["header"])))
    assert_frame_equal(shown.suspects, suspects.query("run == 3")[list(shown.suspects)])


@pytest.mark.parametrize("recorded", [True, False])
def test_corrected_labels_never_give_the_validation_rows_their_clean_ones(data, tmp_path, recorded):
    train(data, tmp_path, recorded=recorded, validation=0.3, epochs=4)
    write_experiments_page(
        tmp_path / "scores.parquet", data, tmp_path / "audit.html", tmp_path / "log.parquet"
    )
    with warnings.catch_warnings(action="ignore"):
        write_csv(audit(tmp_path / "log.parquet").labels, path := tmp_path / "labels.csv")
    dataset = Dataset.load(data)
    if not recorded:
        with pytest.raises(InputError, match="is empty in row"):
            read_labels(path, None, None, dataset)
        return
    labels = read_labels(path, None, None, dataset)[0]
    cells = pd.read_parquet(tmp_path / "transitions.parquet").query("run == 3 and part == 'validation'")
    trained_with = cells.set_index(["y_clean", "y_true"])["count"]
    now = pd.DataFrame({"clean": dataset.y_train, "label": labels}).tail(trained_with.sum()).value_counts()
    assert now.to_dict() == trained_with.to_dict()
