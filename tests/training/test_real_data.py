import pandas as pd
import pytest

from infocurve.data.published import published
from infocurve.data.sources import published_files
from infocurve.pipeline.standalone import classifier_block
from infocurve.training.loop.blocks import Runtime
from infocurve.training.loop.classifiers import train_classifiers

pytestmark = pytest.mark.real_data


def final_accuracy(block, dataset, folder):
    dataset.save(folder / "data.npz")
    outputs = {
        name: folder / f"{name}.parquet" for name in ("predictions", "losses", "weights", "transitions")
    }
    train_classifiers(block, folder / "data.npz", outputs, Runtime())
    final = pd.read_parquet(outputs["predictions"]).query("step == step.max()")
    return (final["y_pred"] == final["y_true"]).mean()


def test_lenet_learns_mnist(real_data, tmp_path):
    block = classifier_block(extends="mnist_relu", training={"epochs": 4, "log_ratio": 1000})
    dataset = published("mnist", published_files("mnist", real_data), None, None, None)
    assert final_accuracy(block, dataset, tmp_path) >= 0.985


def test_a_shallow_densenet_is_well_above_chance_on_cifar10(real_data, tmp_path):
    training = {"epochs": 1, "log_ratio": 1000, "loss_examples": 64}
    block = classifier_block(extends="cifar10_densenet", model={"depth": 7}, training=training)
    dataset = published("cifar10", published_files("cifar10", real_data), 6000, 1000, None)
    assert final_accuracy(block, dataset, tmp_path) > 0.2
