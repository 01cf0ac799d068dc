from dataclasses import dataclass

import numpy as np
import pytest
from scipy.special import softmax

from infocurve import Recorder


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
