"""A loaded run, given raw inputs, repeats the predictions that training logged."""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from torch.testing import assert_close

import infocurve
from infocurve import InputError
from infocurve.data.dataset import Dataset
from infocurve.data.synthetic import stamped
from infocurve.models.kinds import Pretrained
from infocurve.pipeline.standalone import NAME, plan_of
from infocurve.training.features import make_features
from infocurve.training.loop.blocks import Runtime
from infocurve.training.loop.classifiers import train_classifiers


def train(folder, **experiment):
    """The data set's source rows that were tested on, and the names predicted for them."""
    plan, data = (
        plan_of(**{"training": {"epochs": 4, "batch_size": 20, "rate": 0.01}} | experiment),
        folder / "d.npz",
    )
    source = plan.classifiers[NAME].data
    source.load(source.files(None, folder)).save(data)
    for _, backbone in plan.features.values():
        make_features(backbone, data, data, "cpu")
    files = [folder / f"{name}.parquet" for name in ("predictions", "losses", "weights", "transitions")]
    train_classifiers(
        plan.classifier_block(NAME, "0", "0-0"), data, {file.stem: file for file in files}, Runtime()
    )
    dataset, logged = Dataset.load(data), pd.read_parquet(files[0]).query("step == step.max()")["y_pred"]
    assert logged.nunique() > 1
    return dataset.rows_test, dataset.class_names[logged].tolist()


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    root, dataset = tmp_path_factory.mktemp("pictures"), stamped(10, 16, 100, 1)
    for row, (image, label) in enumerate(zip(dataset.x_train, dataset.y_train, strict=True)):
        (root / f"class {label}").mkdir(exist_ok=True)
        Image.fromarray(image.transpose(1, 2, 0)).resize((30, 20)).save(root / f"class {label}/{row}.jpg")
    return root, np.array(sorted(root.glob("*/*.jpg")))


def test_a_table_is_encoded_as_in_training(tmp_path):
    random, kind = np.random.default_rng(0), np.arange(120) % 3
    table = pd.DataFrame(
        {
            "Net weight": np.where(
                random.random(120) < 0.1, np.nan, 500 + 40 * kind + random.normal(0, 30, 120)
            ),
            "colour": random.choice(["red", "green"], 120),
            "shelf": (kind + random.integers(2, size=120)) % 3 + 9,
            "fruit": np.array(["fig", "lime", "plum"])[kind],
        }
    )
    table.to_csv(tmp_path / "t.csv", index=False)
    data = {
        "path": tmp_path / "t.csv",
        "label": "fruit",
        "categorical": ["colour", "shelf"],
        "missing": "median",
    }
    rows, logged = train(tmp_path, data={"kind": "table"} | data, model={"kind": "mlp"})
    state = torch.get_rng_state()
    model, new = infocurve.load_model(tmp_path), table.iloc[rows, 2::-1]
    assert torch.equal(state, torch.get_rng_state())
    assert model.class_names == ["fig", "lime", "plum"]
    assert_close(model.preprocess(new).numpy(), Dataset.load(tmp_path / "d.npz").x_test)
    assert model.predict(new) == np.array(model.predict(tmp_path / "t.csv"))[rows].tolist() == logged
    assert model.predict(new.iloc[0].to_dict()) == logged[:1]
    with pytest.warns(UserWarning, match="'blue', which training never saw"):
        model.predict(new.assign(colour="blue"))
    with pytest.raises(InputError, match="no column 'shelf'"):
        model.predict(new.drop(columns="shelf"))
    with pytest.raises(InputError, match="has no run 3"):
        infocurve.load_model(tmp_path, run=3)


@pytest.mark.parametrize("channels", [None, 1])
def test_pictures_are_prepared_as_in_training(tmp_path, pictures, channels):
    root, files = pictures
    data = {"kind": "images", "path": root, "size": 12, "channels": channels}
    rows, logged = train(tmp_path, data=data, model={"kind": "mlp"})
    model, opened = infocurve.load_model(tmp_path), [Image.open(file) for file in files[rows]]
    assert_close(model.preprocess(files[rows]).numpy(), Dataset.load(tmp_path / "d.npz").inputs()[1])
    assert model.predict(files[rows]) == model.predict(opened) == model.predict(np.stack(opened)) == logged
    assert model.predict(str(files[rows[0]])) == model.predict(np.asarray(opened[0])) == logged[:1]
    with pytest.raises(InputError, match="scales them itself"):
        model(torch.zeros(2, 3, 12, 12))


def test_a_stored_classifier_still_classifies():
    """It learnt that what is green and light is a lime."""
    model = infocurve.load_model(Path(__file__).parents[1] / "formats/classifier_v1")
    rows = {"grams": [40, 200, 40, 200], "colour": ["green", "green", "red", "red"]}
    assert model.predict(rows) == ["lime", "apple", "plum", "apple"]


def test_a_run_of_release_0_1_is_refused_with_the_cure():
    with pytest.raises(InputError, match="no record of its preprocessing"):
        infocurve.load_model(Path(__file__).parents[1] / "formats/workflow_v1/classifier_weights.parquet")


def save_timms(folder):
    timm = pytest.importorskip("timm")
    from safetensors.torch import save_file

    model = timm.create_model("test_resnet").eval()
    save_file(model.state_dict(), folder / "model.safetensors")
    published = {
        "input_size": [3, 32, 32],
        "mean": [0.4, 0.5, 0.6],
        "std": [0.2, 0.3, 0.4],
        "classifier": "fc",
    }
    config = {"architecture": "test_resnet", "num_classes": 1000, "pretrained_cfg": published}
    (folder / "config.json").write_text(json.dumps(config))
    return lambda x: model.forward_head(model.forward_features(x), pre_logits=True)


def save_transformers(folder):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 16}
    model = transformers.ViTModel(transformers.ViTConfig(image_size=32, patch_size=8, **sizes)).eval()
    model.save_pretrained(folder)
    steps = {"size": {"height": 32, "width": 32}, "image_mean": [0.4, 0.5, 0.6], "image_std": [0.2, 0.3, 0.4]}
    (folder / "preprocessor_config.json").write_text(json.dumps(steps))
    return lambda x: model(x).last_hidden_state[:, 0]


@pytest.mark.parametrize("save", [save_timms, pytest.param(save_transformers, marks=pytest.mark.acceptance)])
def test_a_pretrained_folder_gives_its_own_features_and_trains_frozen_or_not(tmp_path, pictures, save):
    (folder := tmp_path / "model").mkdir()
    torch.manual_seed(0)
    features, x = save(folder), torch.rand(2, 3, 32, 32)
    mean, deviation = torch.tensor([[0.4, 0.5, 0.6], [0.2, 0.3, 0.4]])[..., None, None]
    ours = Pretrained(kind="pretrained", path=folder).backbone().eval()(255 * x)
    assert_close(ours, features((x - mean) / deviation), rtol=1e-4, atol=1e-4)
    for frozen in False, True:
        model = {"kind": "pretrained", "path": folder, "frozen": frozen}
        rows, logged = train(tmp_path, data={"kind": "images", "path": pictures[0], "size": 16}, model=model)
        assert infocurve.load_model(tmp_path).predict(pictures[1][rows]) == logged
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    with pytest.raises(InputError, match="pickled ones are not opened"):
        Pretrained(kind="pretrained", path=folder).backbone()


FACTORY = """
from torch import nn
def build():  # the batch norm's counter is a tensor without axes
    return nn.Sequential(nn.Linear(2, 8), nn.BatchNorm1d(8), nn.{}(), nn.Linear(8, 3))
"""


def test_weights_load_only_into_the_network_that_was_trained(tmp_path, monkeypatch):
    def write(text):
        (tmp_path / "edited.py").write_text(text)
        sys.modules.pop("edited", None)

    monkeypatch.chdir(tmp_path)
    write(FACTORY.format("ReLU"))
    train(tmp_path, data={"kind": "spirals", "train": 200, "test": 50}, model={"kind": "edited:build"})
    before = infocurve.load_model(tmp_path)([0.1, 0.2])
    write(FACTORY.format("ReLU") + "def another(): pass")
    assert_close(infocurve.load_model(tmp_path)([0.1, 0.2]), before)
    write(FACTORY.format("LeakyReLU"))
    with pytest.raises(InputError, match="no longer builds the network"):
        infocurve.load_model(tmp_path)
