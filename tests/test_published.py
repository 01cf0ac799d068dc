"""published/ holds what today's code trains, and says what made it."""

import json
import os
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
import torch
from scipy.stats import ks_2samp

from infocurve import InputError
from infocurve.config.load import load
from infocurve.data.dataset import Dataset
from infocurve.pipeline import publishing
from infocurve.pipeline.plan import Plan
from infocurve.studies.catalogue import CLAIMS
from infocurve.studies.judging import claims_table
from infocurve.studies.plane.trajectories import flag_endings
from infocurve.studies.results import Results, read_by_name
from infocurve.training.back_ends.catalogue import StackedLeNets
from infocurve.training.loop.classifiers import Classifiers
from infocurve.training.loop.students import Students

ROOT = Path(__file__).parents[1]
RUNS, REPORT = ROOT / "published/runs", ROOT / "published/report"
PAPER = load(ROOT / "config", {"scale": "paper", "data_dir": os.environ.get("INFOCURVE_TEST_DATA")})
PLAN, CPU = Plan(PAPER), torch.device("cpu")
SHIPPED = sorted(folder.name for folder in RUNS.iterdir())


def train(learner, last):
    for step in range(last):
        learner.observe(step)
        learner.update(step)
    return {name: values[0] for name, values in learner.log.by_run().items()}


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.acceptance] * ("cifar" in name))
        for name in SHIPPED
        if name in PLAN.classifiers
    ],
)
def test_a_classifiers_first_steps_are_the_published_ones(name, tmp_path):
    dataset = PLAN.source(name).stem
    if not all(file.exists() for file in PLAN.raw_files[dataset]):
        pytest.skip("set INFOCURVE_TEST_DATA to a folder with the whole data sets")
    file = max((RUNS / name).glob("*/*/trajectory.parquet"))  # at the highest noise
    run = file.parent.name.split("-")[0]
    block = PLAN.classifier_block(name, file.parts[-3], f"{run}-{run}")
    PLAN.make_dataset(dataset).data.load(PLAN.raw_files[dataset]).save(tmp_path / "data.npz")
    learner = Classifiers(block, Dataset.load(tmp_path / "data.npz"), CPU)
    # In a DenseNet, another processor's rounding moves the loss by 1% after two updates.
    steps = 2 if "densenet" in name else 5
    now = train(learner, steps)

    then = pd.read_parquet(file).query(f"run == {run} and step < {steps}")
    assert then["step"].tolist() == learner.logged[: len(then)]
    np.testing.assert_allclose(now["train_loss"], then["train_loss"], rtol=1e-3)
    errors = (now["y_pred"] != learner.labels.test[0]).mean(axis=1)
    np.testing.assert_allclose(errors, then["error"], atol=0.005)


@pytest.mark.acceptance
def test_twenty_stacked_lenets_agree_in_distribution_with_the_published_ones_after_an_epoch(tmp_path):
    dataset = PLAN.source("mnist_relu").stem
    if not all(file.exists() for file in PLAN.raw_files[dataset]):
        pytest.skip("set INFOCURVE_TEST_DATA to a folder with the whole data sets")
    PLAN.make_dataset(dataset).data.load(PLAN.raw_files[dataset]).save(tmp_path / "data.npz")
    block, data = PLAN.classifier_block("mnist_relu", "0.2", "0-19"), Dataset.load(tmp_path / "data.npz")
    learner = Classifiers(block, data, CPU, back_end=StackedLeNets())
    last = next(step for step in learner.logged if step >= learner.steps / block.recipe.epochs)
    for step in range(last):
        learner.update(step)
    learner.observe(last)
    log = learner.log[-1]
    now = {
        "train_loss": log["train_loss"],
        "error_clean": (log["y_pred"].numpy() != data.y_test).mean(axis=1),
    }

    # The other 80 seeds, which share no draw with these.
    files = (RUNS / "mnist_relu/0.2").glob("*/trajectory.parquet")
    then = pd.concat(map(pd.read_parquet, files)).query(f"step == {last} and run >= 20")
    for name, values in now.items():
        chance = ks_2samp(values, then[name]).pvalue
        print(f"{name}, step {last}: {values.mean():.4f} against {then[name].mean():.4f}, p = {chance:.2f}")
        assert chance > 0.01


@pytest.mark.parametrize("name", [name for name in SHIPPED if name in PLAN.students])
def test_a_students_first_steps_are_the_published_ones(name):
    now = train(Students(PLAN.student_block(name, "0-0"), CPU), 250)  # past the switch to noisy targets
    then = pd.read_parquet(next((RUNS / name).glob("0-*/losses.parquet"))).query("run == 0 and step < 250")
    for column in "train_mse", "teacher_mse":
        np.testing.assert_allclose(now[column], then[column], rtol=1e-3)


@pytest.mark.parametrize("name", SHIPPED)
def test_an_experiment_was_published_with_todays_settings(name):
    (then,) = pd.read_parquet(RUNS / name / "experiments.parquet")["settings"]
    then, now = json.loads(then), PAPER.experiments[name]
    assert type(now).model_validate(then | {"seeds_per_job": now.seeds_per_job}) == now


def test_nothing_is_left_to_publish(monkeypatch):
    monkeypatch.chdir(ROOT)
    assert publishing.unpublished(PLAN, PAPER) == []


def test_the_verdicts_rest_on_every_run_of_every_experiment():
    tables = read_by_name(REPORT.rglob("*.parquet"))
    assert set(tables["claims"]["caveat"]) == set(tables["experiments"]["caveat"]) == {""}
    planned = [each for each in PAPER.experiments.values() if each.target]
    runs = sum(each.runs * len(getattr(each, "levels", [0])) for each in planned)
    assert tables["attrition"]["runs"].sum() == runs


def test_todays_code_gives_the_published_verdicts_on_spirals():
    tables = read_by_name(sorted((RUNS / "spirals_tanh").rglob("*.parquet")))
    threshold = {"spirals_tanh": PLAN.classifiers["spirals_tanh"].converged_below}
    tables["trajectories"] = flag_endings(tables.pop("trajectory"), threshold)
    claims = [claim for claim in CLAIMS if claim.name in ("P1", "P2", "P5", "P6", "P7")]
    now, then = (
        table.query("role == 'primary'").set_index("claim")[["statistic", "value", "low", "high", "verdict"]]
        for table in (claims_table(Results(tables), claims, None), pd.read_parquet(REPORT / "claims.parquet"))
    )
    pd.testing.assert_frame_equal(now, then.loc[now.index], rtol=1e-3, check_dtype=False)


def test_every_table_says_what_made_it_and_all_are_small():
    files = list(RUNS.parent.rglob("*.parquet"))
    assert 0 < sum(file.stat().st_size for file in files) <= 25e6
    for file in files:
        made = json.loads(pq.read_metadata(file).metadata[b"infocurve"])["parameters"]["published"]
        assert len(made["commit"]) == 12 and made["processor"] and made["versions"]["numpy"], file
        assert made["core_hours"] > 0 or file.stem != "trajectory", file


@pytest.mark.parametrize(
    "config",
    [
        {"scale": "quick"},
        {"scale": "paper", "experiments": {"spirals_tanh": {"training": {"epochs": 2}}}},
        {"scale": "paper", "plane": {"estimator": "grassberger"}},
        {"scale": "paper", "shards": {"runs": 2}},
    ],
)
def test_nothing_smaller_can_be_published(config):
    plan = Plan(load(ROOT / "config", config))
    with pytest.raises(InputError, match="published"):
        publishing.unpublished(plan, PAPER)
    with pytest.raises(InputError, match="published"):
        publishing.sources(plan, PAPER, "runs/spirals_tanh/0/0-99/trajectory.parquet")


@pytest.mark.parametrize(
    ("config", "refused"),
    [
        ({"plane": {"estimator": "grassberger"}}, "plane.estimator"),
        ({"templates": {"spirals": {"training": {"rate": 0.2}}}}, "experiments.spirals_tanh.training.rate"),
        ({"experiments": {"spirals_tanh": {"runs": 5}}}, "experiments.spirals_tanh.runs"),
        ({"plane": {"alpha": 0.5}, "device": "cpu", "experiments": {"mnist_tanh": {"runs": 5}}}, None),
        ({"experiments": {"spirals_tanh": {"converged_below": 0.2, "seeds_per_job": 5}}}, None),
    ],
)
def test_the_published_scale_refuses_what_its_tables_cannot_follow(config, refused):
    plan = Plan(load(ROOT / "config", {"scale": "published", **config}))
    read = map(Path, plan.block_files("experiments/spirals_tanh/", "trajectory"))
    with pytest.raises(InputError, match=f"changes {refused},") if refused else nullcontext():
        publishing.check_shipped(plan, read)


def test_the_list_of_controls_accounts_for_all_their_jobs():
    work = publishing.sources(PLAN, PAPER, "report/controls/experiments.parquet")["made_from"]
    names = {path.parts[3] for path in work}
    assert names == {name for name, each in PAPER.experiments.items() if each.target == "report"}
    # One output each of training, and of every kind of measuring.
    outputs = {"transitions", "losses", "trajectory", "audits", "array_steps", "eigenvalues"}
    assert outputs <= {path.stem for path in work}
