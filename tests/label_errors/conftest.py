import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from typer.testing import CliRunner

from infocurve import Recorder
from infocurve.cli import app
from infocurve.tables.write import unguarded


@dataclass
class Run:
    """Scores as a network gives them: first the classes and the noise's law, then each label by heart."""

    clean: np.ndarray
    labels: np.ndarray
    transitions: np.ndarray
    evidence: np.ndarray

    @property
    def wrong(self):
        return self.labels != self.clean

    def scores(self, epoch):
        known = softmax(self.evidence, 1) @ (0.99 * self.transitions + 0.01 / len(self.transitions))
        guessing = np.random.default_rng(epoch).normal(size=known.shape) * (0.1 + 2 / (1 + epoch) ** 3)
        return np.log(known) + guessing + max(epoch - 5, 0) * np.eye(known.shape[1])[self.labels]

    def record(self, folder, epochs=range(12), ids=None, run=0, step=lambda epoch: epoch):
        ids = np.arange(len(self.labels)) if ids is None else np.array(ids)
        with Recorder(folder, run) as recorder:
            for epoch in epochs:
                scores = self.scores(epoch)
                for batch in np.array_split(np.random.default_rng(epoch).permutation(len(ids)), 3):
                    recorder.add(
                        step(epoch), self.labels[batch], scores[batch], split="train", ids=ids[batch]
                    )
        return folder


@pytest.fixture(scope="session")
def simulated():
    def simulate(rate=0.2, kind="symmetric", classes=5, examples=3000, strength=3.0, shares=None):
        random, eye = np.random.default_rng(0), np.eye(classes)
        others = np.roll(eye, 1, 1) if kind == "pair" else (1 - eye) / (classes - 1)
        transitions = (1 - rate) * eye + rate * others
        clean = random.choice(classes, examples, p=shares)
        labels = (random.random((examples, 1)) > transitions[clean].cumsum(1)[:, :-1]).sum(1)
        # The exact log-likelihoods of Gaussian classes.
        evidence = strength * (strength * eye[clean] + random.normal(size=(examples, classes)))
        return Run(clean, labels, transitions, evidence)

    return simulate


class Study:
    """A user's folder with noisy labels, in which models are trained and audited."""

    def __init__(self, folder, examples=300, classes=3, seed=0):
        self.folder, self.out, self._random = folder, folder / "audit", np.random.default_rng(seed)
        self.clean = self._random.integers(classes, size=examples)
        noise = self._random.integers(classes, size=examples)
        self.train(np.where(self._random.random(examples) < 0.3, noise, self.clean))

    def train(self, labels=None):
        """Write another model's scores."""
        self.labels = self.labels if labels is None else np.asarray(labels)
        signal = 3 * np.eye(self.clean.max() + 1)[self.clean]
        np.savez(self.folder / "log.npz", y_true=self.labels, logits=self._random.normal(signal))

    def named(self, names):
        """Return the options that name the classes."""
        (self.folder / "classes.txt").write_text("\n".join(names), encoding="utf-8")
        return "--classes", self.folder / "classes.txt"

    def audit(self, *options, out=None):
        """Run the command, and return what it printed and warned of."""
        arguments = ["audit", self.folder / "log.npz", "--out", out or self.out, *options]
        with warnings.catch_warnings(record=True, action="always") as said:
            printed = CliRunner().invoke(app, [*map(str, arguments)], catch_exceptions=False).output
        return printed + "\n".join(str(each.message) for each in said)

    def table(self, name):
        return pd.read_csv(self.out / name, dtype=str).apply(unguarded)

    @property
    def checked(self):
        """The checked rows of labels.csv."""
        labels = self.table("labels.csv").query("source == 'checked'")
        return dict(zip(labels["id"].astype(int), labels["corrected"], strict=True))


@pytest.fixture
def new_study(tmp_path_factory, monkeypatch):
    """Makes studies whose pages have no plane, which takes most of a small audit's time."""
    monkeypatch.setattr("infocurve.report.audit.PLANE_CLASSES", 0)
    return lambda **settings: Study(tmp_path_factory.mktemp("study"), **settings)
