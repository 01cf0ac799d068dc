"""Whatever has happened to a user's folder, a run ends as it would have in a clean one."""

import os
import random
import shutil

import pandas as pd
import pytest

from infocurve.storage.blocks import block_with

pytestmark = pytest.mark.dag

NET = """
import json, sys
from torch import nn
from .sibling import SLOPE
sys.path.insert(0, "lib")
blocks = __import__("blo" + "cks")

def build(shape, classes, arch):
    drop = json.load(open(arch))["p"] + float(open("extra" + ".txt").read())
    width = blocks.WIDTH * sys.modules["pkg"].GAIN
    return nn.Sequential(
        nn.Linear(shape[0], width), nn.LeakyReLU(SLOPE), nn.Dropout(drop), nn.Linear(width, classes)
    )
"""


def table(version):
    rows = random.Random(version)
    return "a,b,label\n" + "".join(f"{rows.random():.3f},{rows.random():.3f},{n % 2}\n" for n in range(60))


# Each file's text in version 1, 2, …. All versions have one size, so that only the content tells.
FILES = {
    "data.csv": table,
    "arch.json": '{{"p": 0.{}}}'.format,
    "extra.txt": "0.0{}".format,
    "lib/blocks.py": "WIDTH = {}".format,
    "pkg/__init__.py": "GAIN = {}".format,
    "pkg/sibling.py": "SLOPE = 0.{}".format,
}
TARGET = "results/test/experiments/mine/plane/trajectories.parquet"


class Project:
    def __init__(self, checkout, state=None):
        self.checkout, self.state = checkout, dict.fromkeys([*FILES, "epochs", "loop"], 1)
        for name, text in {name: text(1) for name, text in FILES.items()}.items() | {("pkg/net.py", NET)}:
            (checkout.folder / name).parent.mkdir(exist_ok=True)
            (checkout.folder / name).write_text(text)
        for name, version in (state or {}).items():
            self.set(name, version)

    def set(self, name, version):
        if name in FILES:
            path = self.checkout.folder / name
            before = path.stat()
            path.write_text(FILES[name](version))
            os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
        elif name == "loop":
            old, new = (
                f"_order_seed(run) + epoch{' + 1' * (each - 1)})" for each in (self.state[name], version)
            )
            self.checkout.edit("src/infocurve/training/loop/inputs.py", old, new)
        self.state[name] = version

    @property
    def config(self):
        mine = {
            "data": {"kind": "table", "path": "data.csv", "label": "label"},
            "model": {"kind": "pkg.net:build", "args": {"arch": "arch.json"}},
            "training": {"epochs": self.state["epochs"], "batch_size": 16, "rate": 0.05},
        }
        return {"experiments": {"mine": mine}, "select": ["mine"]}

    def run(self):
        self.checkout.run(TARGET, **self.config)
        return pd.read_parquet(self.checkout.folder / TARGET)

    def trainings(self):
        return len(list(self.checkout.folder.glob("results/.store/*/weights.parquet")))


def test_a_typo_fails_before_anything_is_touched(new_checkout):
    project = Project(new_checkout())
    os.utime(project.checkout.folder / "data.csv", (0, 4e9))  # nor does an input from the future stop a job
    project.run()
    project.checkout.edit("pkg/net.py", "blocks.WIDTH", "blocks.WIDHT")
    assert "net.py, line 10: AttributeError" in project.checkout.run(TARGET, **project.config, fails=True)
    project.checkout.edit("pkg/net.py", "blocks.WIDHT", "blocks.WIDTH")
    assert "Nothing to be done" in project.checkout.run(TARGET, **project.config)


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(seed, marks=pytest.mark.acceptance) for seed in range(1, 6))]
)
def test_after_random_edits_a_run_equals_a_clean_one(new_checkout, seed):
    chance, project = random.Random(seed), Project(new_checkout())
    folder = project.checkout.folder
    first = project.run()
    shutil.copytree(folder / "results", folder / "old")

    def edit():
        name = chance.choice(sorted(project.state))
        project.set(name, project.state[name] % 3 + 1)

    def results():
        return sorted(path for path in (folder / "results/test").rglob("*.*") if path.is_file())

    def scramble_times():
        for path in results():
            os.utime(path, (0, chance.uniform(1e9, 3e9)))

    def restore_an_old_file():
        old = chance.choice(sorted((folder / "old").glob("test/**/*.parquet*")))
        (new := folder / "results" / old.relative_to(folder / "old")).unlink(missing_ok=True)
        shutil.copy2(old, new)

    def lose_a_file():
        chance.choice(results()).unlink()

    def lose_the_metadata():
        shutil.rmtree(folder / ".snakemake", ignore_errors=True)

    states = [dict(project.state)]
    for turn in range(1 if seed == 0 else 3):
        for event in (
            edit,
            *chance.sample([scramble_times, restore_an_old_file, lose_a_file, lose_the_metadata], 2),
        ):
            event()
        clean = Project(new_checkout(f"clean{turn}"), project.state)
        pd.testing.assert_frame_equal(project.run(), clean.run(), check_exact=True)
        states.append(dict(project.state))

    trained, logs = project.trainings(), folder / "results/test/logs/train_classifier"
    for name, version in states[0].items():
        project.set(name, version)
    pd.testing.assert_frame_equal(project.run(), first, check_exact=True)
    assert project.trainings() == trained
    assert states[0] == states[-1] or "Taken from the store" in next(logs.rglob("*.log")).read_text()


def test_a_command_outlives_another_that_ends_as_it_plans_and_notes_its_blocks(new_checkout):
    checkout = new_checkout()
    # The end of any command removes this folder.
    (checkout.folder / "mine.py").write_text(
        "import shutil, torch\n"
        "shutil.rmtree('.snakemake/locks', ignore_errors=True)\n"
        "def build(classes): return torch.nn.Linear(2, classes)"
    )
    level = checkout.results / "runs/mine/0"
    for runs in 1, 2, 1:
        mine = {"extends": "spirals", "model": {"kind": "mine:build"}, "runs": runs, "seeds_per_job": 2}
        target = level.relative_to(checkout.folder) / f"0-{runs - 1}/weights.parquet"
        checkout.run(str(target), experiments={"mine": mine})
    assert block_with(level, 0) == level / "0-0"
