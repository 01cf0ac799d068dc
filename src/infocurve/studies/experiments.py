"""One row for each experiment: its settings, its real sizes, and what is less than published."""

import json
import logging
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from infocurve.data.validation import fitted_examples
from infocurve.plane.coordinates import small_sample_warning

log = logging.getLogger(__name__)

# The first paper's Tables 1 and 2.
PAPER_ACCURACY = {
    "spirals_tanh": 0.997,
    **dict.fromkeys(["spirals_sigmoid", "spirals_sigmoid_glorot", "spirals_sigmoid_steady"], 0.996),
    **dict.fromkeys(["spirals_relu", "spirals_relu_glorot", "spirals_relu_steady"], 0.978),
    "mnist_tanh": 0.971,
    "mnist_sigmoid": 0.963,
    "mnist_relu": 0.991,
    "cifar10_densenet": 0.802,
    "cifar100_densenet": 0.802,
}
_PUBLISHED_SIZES = {"mnist": (60_000, 10_000), "cifar10": (50_000, 10_000), "cifar100": (50_000, 10_000)}
_STAND_INS = {"stamped": "stand-in data (stamped digits)", "digits": "a subset of MNIST"}
_COLUMNS = {
    pa.string(): "experiment family study target data model activation init optimizer spread_is switch_to"
    " matrix order loss_scale caveat settings dataset_file",
    pa.list_(pa.float64()): "class_balance",
    pa.int64(): "runs classes width train_size test_size steps",
    pa.float64(): "rate l1 validation converged_below noise_low noise_high threshold paper_accuracy",
}
EXPERIMENTS = pa.schema([(name, kind) for kind, names in _COLUMNS.items() for name in names.split()])


def describe_experiments(spec: Mapping[str, Any], datasets: list[str]) -> pa.Table:
    """`datasets` has the file of each classification experiment, in the spec's order."""
    files, rows = iter(datasets), []
    for entry in spec["experiments"]:
        settings = entry["settings"]
        row = {"experiment": entry["name"], "family": entry["family"], "settings": json.dumps(settings)}
        row |= settings | settings["model"] | settings["training"] | {"data": settings["data"]["kind"]}
        row |= {
            "model": settings["model"].get("kind", "mlp"),
            "paper_accuracy": PAPER_ACCURACY.get(entry["name"]),
        }
        row["width"] = max(settings["model"].get("hidden", []), default=None)
        row |= _student(settings) if row["data"] == "teacher" else _classifier(settings, next(files))
        if curvature := settings["curvature"]:
            row |= {name: curvature.get(name) for name in ("matrix", "order", "threshold")}
            row["loss_scale"] = curvature.get("scale")
        row["caveat"] = (
            "; ".join(_shortfalls(settings, entry["published"], row)) if entry["published"] else ""
        )
        if row["classes"] and (warning := small_sample_warning(row["test_size"], row["classes"])):
            log.warning("%s: %s", entry["name"], warning)
        rows.append(row)
    return pa.Table.from_pylist(rows, schema=EXPERIMENTS)


def _classifier(settings: Mapping[str, Any], dataset: str) -> dict[str, Any]:
    with np.load(dataset) as stored:
        classes, train, test = (len(stored[name]) for name in ("class_names", "y_train", "y_test"))
        balance = np.bincount(stored["y_test"], minlength=classes) / test
    training = settings["training"]
    batches = math.ceil(fitted_examples(train, training["validation"]) / training["batch_size"])
    return {
        "study": "plane",
        "classes": classes,
        "class_balance": balance,
        "dataset_file": Path(dataset).name,
        "train_size": train,
        "test_size": test,
        "steps": batches * training["epochs"],
        "noise_low": min(settings["noise"]),
        "noise_high": max(settings["noise"]),
    }


def _student(settings: Mapping[str, Any]) -> dict[str, Any]:
    data, switch = settings["data"], settings["training"]["switch"]
    return {
        "study": "curvature",
        "activation": "sigmoid",
        "optimizer": "gd",
        "classes": None,
        "train_size": data["train"],
        "test_size": 2 ** data["bits"] - data["train"],
        "noise_low": min(data["noise"]),
        "noise_high": max(data["noise"]),
        "spread_is": data["spread_is"],
        "switch_to": switch and switch["to"],
    }


def _shortfalls(ours: Mapping[str, Any], published: Mapping[str, Any], row: Mapping[str, Any]) -> list[str]:
    """How the data, the model and the training fall short of the same experiment at scale `paper`."""
    data, found = published["data"], []
    if row["data"] != data["kind"]:
        found.append(_STAND_INS.get(row["data"], f"{row['data']} in place of {data['kind']}"))
    train, test = _PUBLISHED_SIZES.get(data["kind"]) or (data.get("train"), data.get("test"))
    for part, size, full in ("training", row["train_size"], train), ("test", row["test_size"], test):
        if full and size < full:
            found.append(f"{size:,} of {full:,} {part} examples")
    for section, key, unit in [
        ("data", "bits", "bits"),
        ("model", "depth", "layers"),
        ("training", "epochs", "epochs"),
        ("training", "steps", "steps"),
    ]:
        if (size := ours[section].get(key, math.inf)) < (full := published[section].get(key, 0)):
            found.append(f"{size:,} of {full:,} {unit}")
    return found
