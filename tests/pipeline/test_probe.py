"""A user's code counts as changed exactly when it builds something else."""

import os
import shutil
import sqlite3
from pathlib import Path

import pandas as pd
import pytest

from infocurve import InputError
from infocurve.data.synthetic import spirals
from infocurve.models.kinds import Factory, Mlp
from infocurve.pipeline.probe import Probe, observe_apart
from infocurve.training.recipes.recipe import Recipe

HEAD = """import glob, os, sqlite3, time, numpy, torch
from torch import nn
from torch.nn.functional import cross_entropy
def number(): return float(os.environ["NUMBER"])
class Scaled(nn.Linear):
    def __init__(self, scale):
        super().__init__(2, 3)
        self.scale = float(scale)
"""
CHANGING = {
    "variable": "def build(): return Scaled(number())",
    "parquet": "def build(): import pandas; return Scaled(pandas.read_parquet('side.parquet').v[0])",
    "database": "def build(): return Scaled(max(sqlite3.connect('side.db').execute('select v from t'))[0])",
    "newest_file": "def build(): return Scaled(len(glob.glob('*.txt')))",
    "sibling": "def build(): from helper import LATER; return nn.Linear(2, 3)",
    "frozen": "def build(): net = nn.Linear(2, 3); net.bias.requires_grad_(number() > 1); return net",
    "dropout": "def build(): return nn.Sequential(nn.Linear(2, 3), nn.Dropout(number() / 1e3))",
    "read_in_forward": """class Net(nn.Linear):
    def forward(self, x): return super().forward(x) * (number() if self.training else 1)
def build(): return Net(2, 3)""",
    "used_only_later": """LATE = number()
class Net(nn.Linear):
    calls = 0
    def forward(self, x):
        self.calls += 1
        return super().forward(x) * (LATE if self.calls > 100 else 1)
def build(): return Net(2, 3)""",
    "loss": "def build(logits, labels): return number() * cross_entropy(logits, labels)",
    "loss_by_example": """class build(nn.Module):
    def __init__(self, examples):
        super().__init__()
        self.weights = torch.tensor([1.0] * 29 + [number()])[:examples]
    def forward(self, logits, labels, ids): return self.weights[ids] * cross_entropy(logits, labels)""",
    "loss_in_a_late_epoch": """MODE = os.environ["NUMBER"]
def build(logits, labels, epoch):
    return cross_entropy(logits, labels, label_smoothing=0.5 * (epoch >= 7 and MODE == "2"))""",
    "loss_of_a_later_run": """class build(nn.Module):
    def __init__(self, run):
        super().__init__()
        self.weight = number() if run == 2 else 1.0
    def forward(self, logits, labels): return self.weight * cross_entropy(logits, labels)""",
}
STEADY = {
    "clock": "def build(): net = nn.Linear(2, 3); net.born = time.time(); return net",
    "own_path": "HERE = __file__\ndef build(): print(HERE); return nn.Linear(2, 3)",
    "numpy_draws": "DRAWN = numpy.random.rand()\ndef build(): return Scaled(DRAWN + numpy.random.rand())",
    "commented": "def build(): return nn.Linear(2, 3)",
}


def probe(name, data="data.npz", **recipe):
    if name.startswith("loss"):
        recipe = Recipe(loss={"kind": f"{name}:build"})
        return Probe(model=Mlp(kind="mlp"), recipe=recipe, data=data, runs=(0, 3))
    return Probe(model=Factory(kind=f"{name}:build"), recipe=Recipe(**recipe), data=data)


def test_a_digest_changes_with_what_is_built_and_with_nothing_else(tmp_path, monkeypatch):
    def digests(folder, number):
        monkeypatch.chdir(folder)
        monkeypatch.setenv("NUMBER", str(number))
        pd.DataFrame({"v": [number]}).to_parquet("side.parquet")
        with sqlite3.connect("side.db") as database:
            database.execute("create table if not exists t (v)").execute("insert into t values (?)", [number])
        Path(f"{number}.txt").touch()
        Path("helper.py").write_text(f"LATER = {number}")
        os.utime("helper.py", (0, 0))
        Path("commented.py").write_text(f"# {number}\n{HEAD}{STEADY['commented']}")
        names = [*CHANGING, *STEADY]
        return dict(
            zip(
                names,
                (each.digest for each in observe_apart((probe(name), "") for name in names)),
                strict=True,
            )
        )

    (first := tmp_path / "first").mkdir()
    spirals(3, 30, 3).save(first / "data.npz")
    for name, text in (CHANGING | STEADY).items():
        (first / f"{name}.py").write_text(HEAD + text)
    before = digests(first, 1)
    after = digests(shutil.copytree(first, tmp_path / "copy"), 2)
    assert {name for name in before if before[name] != after[name]} == set(CHANGING)


def test_a_mistake_in_a_users_module_is_told_with_its_line(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("typo.py").write_text("from torch import nn\nWIDTH = widht\n")
    with pytest.raises(InputError, match=r"typo\.py, line 2: NameError"):
        observe_apart([(probe("typo", data=None), None)])


def test_a_wrong_argument_to_an_optimiser_needs_no_data_set_to_be_found():
    recipe = Recipe(optimizer={"kind": "AdamW", "args": {"beta": 0.9}})
    with pytest.raises(InputError, match=r"AdamW.*beta"):
        Probe(model=Mlp(kind="mlp"), recipe=recipe, data=None).observe()
