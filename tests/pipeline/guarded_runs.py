"""Tiny whole jobs of every costly kind, whose numbers must not move while their identities stay.

`make lock` runs this file, which records the numbers of the runs whose identities have changed.
"""

import json
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from infocurve.data.dataset import Dataset
from infocurve.data.shards import write_shards
from infocurve.data.synthetic import spirals
from infocurve.data.teacher import Teacher
from infocurve.pipeline import jobs
from infocurve.pipeline.spec import JobSpec
from infocurve.pipeline.standalone import NAME, plan_of
from infocurve.storage.weights import read_weights
from infocurve.training.loop.blocks import Runtime

RECORDED = Path(__file__).with_name("guarded_numbers.json")
LOGS = "predictions", "losses", "weights", "transitions", "scores", "changes"
OWN_CODE = """
import torch
def net(classes):
    return torch.nn.Sequential(torch.nn.Linear(2, 8), torch.nn.Dropout(0.2), torch.nn.Linear(8, classes))
class Loss(torch.nn.Module):
    def __init__(self, classes):
        super().__init__()
        self.layer = torch.nn.Parameter(2 * torch.eye(classes))
    def forward(self, logits, labels):
        return torch.nn.functional.nll_loss((logits.softmax(1) @ self.layer.softmax(1)).log(), labels)
"""
POINTS, PICTURES = (
    {"kind": "spirals", "train": 40, "test": 12},
    {"kind": "stamped", "size": 16, "train": 40, "test": 12},
)
MLP, PRETRAINED = (
    {"kind": "mlp", "hidden": [5], "activation": "tanh"},
    {"kind": "pretrained", "path": "backbone"},
)
SGD = {"optimizer": "sgd", "rate": 0.03, "momentum": 0.9, "weight_decay": 0.01}
LOSSES = (
    "label_smoothing",
    "gce",
    "sce",
    "mae",
    "forward",
    "mixup",
    "elr",
    {"kind": "co_teaching", "ramp_epochs": 1},
)
CLASSIFIERS = {
    "tiny mlp": {
        "training": {"min_rate": 0.001, "l1": 0.01, "validation": 0.2},
        "audit": True,
        "curvature": {"k": 2, "steps": 2},
    },
    "wide mlp": {"model": {"kind": "mlp", "hidden": [64, 64], "init": "glorot"}, "training": SGD},
    "lenet": {
        "data": PICTURES,
        "model": {"kind": "lenet5", "activation": "tanh"},
        "training": {"rate": 0.003},
    },
    "augmented lenet": {
        "data": PICTURES,
        "model": {"kind": "lenet5"},
        "training": SGD
        | {"augment": [{"kind": "RandomCrop", "args": {"size": 16, "padding": 2}}, "RandomHorizontalFlip"]},
    },
    "densenet": {
        "data": PICTURES,
        "model": {"kind": "densenet", "depth": 7, "growth": 4},
        "training": SGD,
    },
    "densenet-bc": {
        "data": PICTURES,
        "model": {"kind": "densenet", "depth": 10, "growth": 4, "bottleneck": True},
        "training": SGD,
    },
    "scheduled": {"training": {"optimizer": "adamw", "scheduler": "CosineAnnealingLR"}},
    "own code": {"model": {"kind": "guarded_code:net"}, "training": {"loss": "guarded_code:Loss"}},
    "frozen": {"data": PICTURES, "model": PRETRAINED | {"frozen": True}, "training": SGD},
    **{f"loss {number}": {"training": {"loss": loss}} for number, loss in enumerate(LOSSES)},
    **{f"{kind} noise": {"noise": {"kind": kind, "rate": 0.3}} for kind in ("pair", "instance")},
    "matrix noise": {"noise": {"kind": "matrix", "path": "matrix.npy"}},
    **{f"{kind} noise": {"noise": {"kind": kind, "path": "labels.npy"}} for kind in ("labels", "matched")},
}


def write_inputs():
    import timm
    from safetensors.torch import save_file

    Path("guarded_code.py").write_text(OWN_CODE)
    np.save("matrix.npy", [[0.7, 0.2, 0.1], [0, 1, 0], [0.3, 0, 0.7]])
    np.save("labels.npy", (spirals(3, 40, 12).y_train + (np.arange(40) % 5 == 0)) % 3)
    # Weights of our own making, so that no release of timm changes them.
    weights, chance = timm.create_model("test_resnet").state_dict(), np.random.default_rng(0)
    for name, tensor in weights.items():
        if tensor.dim() > 1 or name.endswith("weight"):
            tensor.copy_(torch.from_numpy(chance.uniform(-0.2, 0.2, tensor.shape)) + (tensor.dim() == 1) / 2)
    Path("backbone").mkdir()
    save_file(weights, "backbone/model.safetensors")
    published = {"input_size": [3, 32, 32], "mean": [0.5] * 3, "std": [0.3] * 3, "classifier": "fc"}
    config = {"architecture": "test_resnet", "num_classes": 1000, "pretrained_cfg": published}
    Path("backbone/config.json").write_text(json.dumps(config))


def run(job, inputs, outputs):
    folder = tempfile.mkdtemp(dir=".")  # or a job would take another's finished seeds for its own
    files = {name: Path(folder, name + (".npz" if name == "data" else ".parquet")) for name in outputs}
    job.run(
        *(jobs.Files({name: [path] for name, path in each.items()}) for each in (inputs, files)), Runtime()
    )
    return files


def columns(file, *names):
    return pd.read_parquet(file)[list(names)].to_numpy(float).T.ravel().tolist()


def of_classifier(name, settings):
    recipe = {"epochs": 3, "batch_size": 16, "rate": 0.03, "log_ratio": 2} | settings.get("training", {})
    plan = plan_of(**{"data": POINTS, "model": MLP, "noise": 0.2} | settings | {"training": recipe})
    experiment, data = plan.classifiers[NAME], Path("data.npz")
    experiment.data.load([]).save(data)
    for features in plan.features:
        job = plan.make_features(features)
        data = run(job, {"data": data}, ["data"])["data"]
        yield "features", job, Dataset.load(data).x_train.mean(axis=1)[:8].tolist()

    (level,) = experiment.levels
    job = jobs.TrainClassifiers(block=plan.classifier_block(NAME, level, "3-4"))
    logs = run(job, {"data": data}, LOGS)
    last = [
        np.concatenate([each[-1] for each in tensors.values()])
        for _, _, tensors in read_weights(logs["weights"])
    ]
    numbers = columns(logs["losses"], "train_loss") + [float(np.abs(each).mean()) for each in last]
    numbers.append(float(np.mean(columns(logs["predictions"], "y_true"))))
    yield (
        name,
        job,
        numbers + ([float(np.mean(columns(logs["scores"], "y_true")))] if experiment.audit else []),
    )
    if experiment.curvature:
        job = plan.classifier_curvature(NAME, level, "3-4")
        found = run(job, {"data": data, "weights": logs["weights"]}, ["eigenvalues"])
        yield "classifier's curvature", job, columns(found["eigenvalues"], "value")


def of_students():
    training = {"steps": 40, "snapshot_every": 20, "switch": {"after": 20, "below": 100}}
    plan = plan_of(extends="student", data={"bits": 12}, training=training, curvature={"k": 2, "steps": 2})
    block = plan.student_block(NAME, "0-1")
    logs = run(job := jobs.TrainStudents(block=block), {}, ["losses", "weights"])
    yield "students", job, columns(logs["losses"], "train_mse")[::10]
    write_shards(Teacher.draw(block.data, 1), "shards")
    for name, exact_run in ("array error", None), ("exact error", 1):
        job = jobs.ExtractTestError(block=block, exact_run=exact_run)
        steps = run(job, logs | {"shards": Path("shards")}, ["steps"])["steps"]
        yield name, job, columns(steps, "test_mse", "test_mse_clean", "constant_mse", "ridge_mse_clean")
    found = run(job := plan.student_curvature(NAME, "0-1"), logs, ["eigenvalues", "entropies"])
    yield "students' curvature", job, columns(found["eigenvalues"], "value")


def of_regressions():
    x = np.random.default_rng(0).normal(size=(50, 3))
    np.savez(
        "measured.npz",
        x_train=x[:40],
        y_train=9 * x[:40, 0] + x[:40, 1] ** 2,
        x_test=x[40:],
        y_test=9 * x[40:, 0],
    )
    data = {"kind": "arrays", "path": "measured.npz", "task": "regression", "sigma": 5}
    recipe = {"epochs": 3, "batch_size": 16, "rate": 0.03}
    measure = ["weight_norm", "gradient_norm", "output_offset", "output_spread"]
    plan = plan_of(
        data=data, model=MLP, training=recipe, curvature={"k": 2, "steps": 2}, measure=measure, snapshots=2
    )
    plan.regressions[NAME].data.load([Path("measured.npz")]).save("data.npz")
    inputs = {"data": Path("data.npz")}
    inputs |= run(job := plan.train_regression(NAME, "0-0"), inputs, ["losses", "weights"])
    yield "regression", job, columns(inputs["losses"], "train_mse", "test_mse")
    found = run(job := plan.student_curvature(NAME, "0-0"), inputs, ["eigenvalues", "entropies"])
    yield "regression's curvature", job, columns(found["eigenvalues"], "value")
    found = run(job := plan.measurements(NAME, "0-0"), inputs, ["table"])
    yield "measurements", job, columns(found["table"], "value")
    job = plan_of(extends="student", data={"bits": 12}, training=recipe).train_regression(NAME, "0-0")
    yield (
        "student in minibatches",
        job,
        columns(run(job, {}, ["losses", "weights"])["losses"], "train_mse", "test_mse"),
    )


def guarded_runs(folder):
    """Return each run's job, its identity, and its numbers."""
    with chdir(folder):
        write_inputs()
        found = [each for name, settings in CLASSIFIERS.items() for each in of_classifier(name, settings)]
        specs = {
            name: (JobSpec.of(job, Path()), numbers)
            for name, job, numbers in [*found, *of_students(), *of_regressions()]
        }
    return {
        name: (
            spec.job,
            {"settings": spec.settings, "code": spec.code},
            [float(f"{each:.7g}") for each in numbers],
        )
        for name, (spec, numbers) in specs.items()
    }


def have_moved(numbers, recorded):
    """Another instruction set moves them by 1e-6, and another order of the last epoch by 1e-4 or more."""
    return len(numbers) != len(recorded) or not np.allclose(numbers, recorded, rtol=3e-5, atol=1e-6)


def renew(runs, recorded):
    """Return the new record. Numbers that have moved are taken only under a new version."""
    renewed = {}
    for name, (_, identity, numbers) in runs.items():
        then = recorded.get(name)
        if then and then["identity"] == identity and have_moved(numbers, then["numbers"]):
            sys.exit(f"error: the numbers of '{name}' have moved. Raise the version in numbers.lock.")
        is_new = not then or then["identity"] != identity
        if then and is_new and not have_moved(numbers, then["numbers"]):
            print(f"warning: '{name}' has a new identity, so users will train it again for the same numbers.")
        renewed[name] = {"identity": identity, "numbers": numbers} if is_new else then
    return renewed


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        record = renew(guarded_runs(scratch), json.loads(RECORDED.read_text()))
    lines = (f"{json.dumps(name)}: {json.dumps(entry)}" for name, entry in record.items())
    RECORDED.write_text("{\n" + ",\n".join(lines) + "\n}\n")
