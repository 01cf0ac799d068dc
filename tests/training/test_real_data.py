import pandas as pd
import pytest

from infocurve.data.published import published
from infocurve.data.sources import published_files
from infocurve.training.classifier_job import train_classifiers

pytestmark = pytest.mark.real_data


def final_accuracy(spec, dataset, folder):
    dataset.save(folder / "data.npz")
    outputs = {name: folder / f"{name}.parquet" for name in ("predictions", "losses", "weights")}
    train_classifiers(spec, folder / "data.npz", outputs, "cpu", 1000)
    final = pd.read_parquet(outputs["predictions"]).query("step == step.max()")
    return (final["y_pred"] == final["y_true"]).mean()


def test_lenet_learns_mnist(spec_of, real_data, tmp_path):
    spec = spec_of("train_classifier", extends="mnist_relu", training={"epochs": 4, "log_ratio": 1000})
    dataset = published("mnist", published_files("mnist", real_data), None, None, None)
    assert final_accuracy(spec, dataset, tmp_path) >= 0.985


def test_a_shallow_densenet_is_well_above_chance_on_cifar10(spec_of, real_data, tmp_path):
    training = {"epochs": 1, "log_ratio": 1000, "loss_examples": 64}
    spec = spec_of("train_classifier", extends="cifar10_densenet", model={"depth": 7}, training=training)
    dataset = published("cifar10", published_files("cifar10", real_data), 6000, 1000, None)
    assert final_accuracy(spec, dataset, tmp_path) > 0.2
