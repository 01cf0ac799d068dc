import re

import pytest
import yaml
from pydantic import BaseModel

from infocurve.config import schema
from infocurve.config.load import load
from infocurve.errors import InputError
from infocurve.pipeline.location import workflow_folder

ROOT = workflow_folder()


def config(**overrides):
    return load(ROOT / "config", overrides)


def tanh(**settings):
    return {"experiments": {"spirals_tanh": settings}}


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"devise": "cpu"}, "devise is unknown. Did you mean device? Allowed: scale, "),
        ({"scale": "huge"}, "scale must be one of test, quick, laptop, paper"),
        ({"device": "tpu"}, "device must be 'auto', 'cpu' or 'cuda'; got 'tpu'"),
        ({"data_dir": "nowhere"}, "data_dir must be a folder that exists; got 'nowhere'"),
        ({"select": ["spirals_tan"]}, "Did you mean spirals_tanh?"),
        ({"shards": {"experiment": "mnist_relu"}}, "shards.experiment must name"),
        ({"experiments": {"../up": {}}}, "characters that are not allowed"),
        (tanh(noise=[0, 1.5]), "spirals_tanh.noise must be at least 0 and, for labels, less than 1; got 1.5"),
        (tanh(model={"kind": "lenet5"}), "lenet5 needs images"),
        (tanh(runs=0), "spirals_tanh.runs must be greater than 0"),
        (tanh(model={"hiden": [3]}), "model.hiden is unknown. Did you mean hidden? Allowed: kind, hidden,"),
        (tanh(model={"kind": "densenet", "depth": 12}), "model: depth must be 4 more than a multiple of 3"),
        (
            tanh(data={"kind": "table", "path": "no.csv", "label": "y"}),
            "data.path must be a file that exists",
        ),
        (tanh(training={"rate": "nan"}), "training.rate must be a finite number"),
        (tanh(extends="nothing"), "extends names nothing"),
        (tanh(extends="spirals_tanh"), "goes in a circle"),
        (tanh(sweep={"training.l2": [1]}), "training.l2 is unknown"),
        (tanh(sweep={"training.l1": [1, 1.0]}), "a second experiment named spirals_tanh_1"),
    ],
)
def test_a_mistake_is_told_by_its_key(overrides, message):
    with pytest.raises(InputError, match=re.escape(message)):
        config(**overrides)


def test_numbers_that_yaml_or_the_command_line_leave_as_text_are_numbers():
    loaded = config(**tanh(runs="7", noise="0.1", sweep={"training.l1": ["1e-3"]}))
    experiment = loaded.experiments["spirals_tanh_0.001"]
    assert (experiment.runs, experiment.noise, experiment.training.l1) == (7, [0.1], 0.001)


def test_null_exponents_and_home_are_read_as_people_mean_them(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    model = {"kind": "a:b", "args": {"p": "1e-1", "name": "e5"}}
    loaded = config(shards={"steps": "null"}, data_dir="~/", **tanh(model=model))
    assert (loaded.settings.shards.steps, loaded.settings.data_dir) == (None, tmp_path)
    assert loaded.experiments["spirals_tanh"].model.args == {"p": 0.1, "name": "e5"}


def test_the_users_settings_win_over_the_scale_which_wins_over_the_paper():
    assert config(scale="paper").experiments["mnist_relu"].data.kind == "mnist"
    experiment = config(templates={"mnist": {"runs": 9}}).experiments["mnist_relu"]
    assert (experiment.data.kind, experiment.runs, experiment.training.rate) == ("digits", 9, 0.01)


def test_another_kind_starts_afresh_and_a_target_is_not_inherited():
    mine = config(experiments={"mine": {"extends": "spirals_tanh", "data": {"kind": "digits"}}}).experiments[
        "mine"
    ]
    assert (mine.data.train, mine.target, mine.noise) == (None, None, [0, 0.1, 0.2, 0.4])


@pytest.mark.parametrize("scale", schema.SCALES)
def test_the_starter_config_loads_at_every_scale(scale):
    starter = yaml.safe_load((ROOT / "config/starter.yaml").read_text())
    assert config(scale=scale, **starter).selected() == ["my_experiment"]


def test_the_manual_names_every_key():
    manual = (ROOT / "docs/config.md").read_text()
    sections = [
        each for each in vars(schema).values() if isinstance(each, type) and issubclass(each, BaseModel)
    ]
    keys = {key for section in sections for key in section.model_fields}
    assert {key for key in keys if not re.search(rf"[`.]{key}[`.:]", manual)} == set()


def test_the_conda_environment_has_the_pinned_requirements():
    pins = [line for line in (ROOT / "envs/requirements.txt").read_text().splitlines() if "==" in line]
    assert yaml.safe_load((ROOT / "envs/environment.yaml").read_text())["dependencies"][-1] == {"pip": pins}
