"""Every pair of an experiment's choices works to the end of the DAG, or is refused when planning."""

import random
from contextlib import chdir
from functools import reduce
from itertools import combinations, product

import numpy as np
import pandas as pd
import pytest

from infocurve import InputError
from infocurve.config.load import load
from infocurve.config.sweeps import merge
from infocurve.pipeline.location import workflow_folder
from infocurve.pipeline.plan import Plan

pytestmark = pytest.mark.dag

MINE = """
import torch
def net(shape, classes):
    return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(torch.Size(shape).numel(), classes))
def loss(outputs, labels):
    is_regression = outputs.dim() == 1
    return (outputs - labels).abs() if is_regression else torch.nn.functional.cross_entropy(outputs, labels)
def extremes(model, inputs):
    return {"least": model(inputs).min(), "most": model(inputs).max()}
"""
TABLE = {"kind": "table", "path": "table.csv", "drop": ["class", "size"]}
CHOICES = {
    "data": [
        {"data": TABLE | {"label": "class", "drop": ["size"]}},
        {"data": {"kind": "arrays", "path": "pictures.npz"}},
        {"data": TABLE | {"label": "size", "drop": ["class"], "task": "regression", "sigma": 3}},
        {"data": {"kind": "arrays", "path": "pictures.npz", "task": "regression"}},
        {"data": {"kind": "teacher", "bits": 8}},
    ],
    "noise": [{}, {"noise": [0, {"kind": "pair", "rate": 0.3}]}],
    "model": [{"model": {"kind": kind}} for kind in ("mlp", "lenet5", "mine:net")],
    "loss": [{}, {"training": {"loss": "elr"}}, {"training": {"loss": "mine:loss"}}],
    "sweep": [{}, {"sweep": {"training.rate": [0.01, 0.02]}}],
    "audit": [{}, {"audit": True}],
    "curvature": [{}, {"curvature": {"k": 1, "steps": 2, "threshold": 1000}}],
    "measure": [{}, {"measure": ["gradient_norm", "output_offset", "mine:extremes"]}],
}
BASE = {"training": {"epochs": 2, "batch_size": 20, "log_ratio": 3}, "runs": 2, "seeds_per_job": 2}


def experiment_of(row):
    return reduce(merge, (options[pick] for options, pick in zip(CHOICES.values(), row, strict=True)), BASE)


def is_planned(row):
    """Return False for a refusal. Any other error fails the test."""
    try:
        config = {"scale": "test", "select": ["mine"], "experiments": {"mine": experiment_of(row)}}
        Plan(load(workflow_folder() / "config", config)).own_figures()
    except InputError as error:
        assert str(error).startswith("config key")
        return False
    return True


def pairs_in(row):
    return set(combinations(enumerate(row), 2))


def covering_rows():
    """Return few experiments that are planned, among which is every pair that any such experiment has."""
    rows = list(product(*(range(len(options)) for options in CHOICES.values())))
    random.Random(0).shuffle(rows)
    # A refusal rests on one pair, which is then tried with the plainest of the other choices that allow it.
    refused = {pair for pair in set().union(*map(pairs_in, rows)) if not can_be_planned(pair)}
    rows, chosen = [row for row in rows if not pairs_in(row) & refused], []
    left = set().union(*map(pairs_in, rows))
    while left:
        chosen.append(max(rows, key=lambda row: len(pairs_in(row) & left)))
        left -= pairs_in(chosen[-1])
    return chosen, refused


def can_be_planned(pair):
    return any(
        is_planned([dict(pair).get(axis, data * (axis == 0)) for axis in range(len(CHOICES))])
        for data in (1, 3)
    )


def test_each_pair_of_choices_works_or_is_refused_when_planning(new_checkout):
    checkout, chance = new_checkout(), np.random.default_rng(0)
    x, pictures = chance.normal(size=(60, 2)), chance.integers(256, size=(60, 12, 12), dtype=np.uint8)
    columns = {"a": x[:, 0], "b": x[:, 1], "class": np.arange(60) % 3, "size": 5 * x.sum(axis=1)}
    pd.DataFrame(columns).to_csv(checkout.folder / "table.csv", index=False)
    parts = {
        "x_train": pictures[:40],
        "y_train": np.arange(40) % 3,
        "x_test": pictures[40:],
        "y_test": np.arange(20) % 3,
    }
    np.savez(checkout.folder / "pictures.npz", **parts)
    (checkout.folder / "mine.py").write_text(MINE)
    with chdir(checkout.folder):
        rows, refused = covering_rows()
    # A regression has no label noise, no audit and no loss for classes; and LeNet needs pictures.
    assert len(refused) == 3 * 3 + 3

    experiments = {"e" + "".join(map(str, row)): experiment_of(row) for row in rows}
    checkout.run("experiments", "--keep-going", experiments=experiments, select=list(experiments))
    for name, settings in experiments.items():
        folder = checkout.results / "experiments" / name
        assert (folder / ("comparison.png" if "sweep" in settings else "figure.png")).exists()
        # Two runs are too few for a verdict.
        verdicts = pd.read_parquet(folder / "claims.parquet")["verdict"].dropna()
        assert len(verdicts) and set(verdicts) <= {"inconclusive", "does not apply"}
        if "measure" in settings:
            measured = pd.read_parquet(folder / "measurements.parquet")
            assert measured["name"].nunique() == 4 and np.isfinite(measured["value"]).all()
