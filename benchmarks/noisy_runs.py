"""The sets on which the audit and the stopping rule are measured, and one training on each.

DATA_DIR holds mnist/, with its four files; cifar10/, with resnet18_features.npz and CIFAR-10N's labels as
human_labels.csv; and noisy/, with tables of `text`, `label` and `true_label`. evaluation/, if it is
there, has sets on which no constant was chosen: yoruba.csv, another such table; music.csv, with features for
texts; and cifar10_human_labels.csv, with more of CIFAR-10N's labels.
"""

import gzip
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import balanced_accuracy_score
from torch import Tensor, nn

EXAMPLES, FOLDS = 10_000, 5


@dataclass(frozen=True)
class Task:
    x: NDArray
    clean: NDArray
    labels: NDArray
    test: tuple[NDArray, NDArray] | None = None
    hidden: int = 128
    epochs: int = 20
    batch: int = 256
    rate: float = 3e-3

    def flipped(self, share: float, seed: int, pair: bool = False) -> "Task":
        random, classes, size = np.random.default_rng(seed), self.clean.max() + 1, len(self.clean)
        shift = 1 if pair else random.integers(1, classes, size)
        return replace(self, labels=(self.clean + shift * (random.random(size) < share)) % classes)

    def subset(self, sizes: NDArray, seed: int, epochs: int) -> "Task":
        """So many examples of each class, in smaller batches."""
        order = np.random.default_rng(seed).permutation(len(self.clean))
        rows = np.concatenate([order[self.clean[order] == c][: int(size)] for c, size in enumerate(sizes)])
        kept = {"x": self.x[rows], "clean": self.clean[rows], "labels": self.labels[rows]}
        return replace(self, **kept, epochs=epochs, batch=64, rate=1e-3)


def variations(base: Task, seed: int) -> Iterator[tuple[str, Task]]:
    """Ten balanced classes, made noisy, imbalanced or small."""
    yield "clean", base
    yield "symmetric 30%", base.flipped(0.3, seed)
    yield "pair 30%", base.flipped(0.3, seed, pair=True)
    tail = base.subset(850 * 20 ** (-np.arange(10) / 9), seed, epochs=40)
    yield "20:1, clean", tail
    yield "20:1, symmetric 20%", tail.flipped(0.2, seed)
    rare = base.subset(np.where(np.arange(10) == 3, 190, 400), seed, epochs=30)
    positive = (rare.clean == 3).astype(int)
    yield "5% positives, clean", replace(rare, clean=positive, labels=positive, test=None)
    small = base.subset(np.full(10, 50), seed, epochs=100)
    yield "50 a class, clean", small
    yield "50 a class, symmetric 30%", small.flipped(0.3, seed)


def digits(folder: Path) -> Task:
    """MNIST at half its resolution, which quarters the time."""

    def read(part: str) -> tuple[NDArray, NDArray]:
        images, labels = (
            np.frombuffer(gzip.decompress((folder / f"mnist/{part}-{name}-ubyte.gz").read_bytes()), np.uint8)
            for name in ("images-idx3", "labels-idx1")
        )
        pixels = images[16:].reshape(-1, 14, 2, 14, 2)[:EXAMPLES].mean((2, 4)).reshape(EXAMPLES, -1)
        return pixels / 255, labels[8:][:EXAMPLES].astype(int)

    x, y = read("train")
    return Task(x, y, y, read("t10k"))


def texts(path: Path) -> Task:
    """128 components of TF-IDF."""
    table = pd.read_csv(path)
    x = TruncatedSVD(128, random_state=0).fit_transform(TfidfVectorizer().fit_transform(table.text))
    _, codes = np.unique(table[["true_label", "label"]].to_numpy(str), return_inverse=True)
    clean, labels = codes.reshape(-1, 2).T
    return Task((x - x.mean(0)) / x.std(0), clean, labels, hidden=256, epochs=30, batch=128, rate=1e-3)


def held_out(folder: Path, cifar: Task) -> Iterator[tuple[str, Task]]:
    """The sets that are for evaluation only."""
    yield "yoruba", texts(folder / "yoruba.csv")
    music = pd.read_csv(folder / "music.csv")
    x = music.filter(like="feature").to_numpy()
    clean, labels = (
        np.unique(music[["true_label", "label"]].to_numpy(str), return_inverse=True)[1].reshape(-1, 2).T
    )
    yield "music", Task((x - x.mean(0)) / x.std(0), clean, labels, epochs=100, batch=64, rate=1e-3)
    people = pd.read_csv(folder / "cifar10_human_labels.csv")
    for noise in ("random2", "random3"):
        yield f"CIFAR-10N {noise}", replace(cifar, labels=people[noise].to_numpy(), test=None)


def tasks(folder: Path, seeds: range) -> Iterator[tuple[str, str, int, Task]]:
    features = np.load(folder / "cifar10/resnet18_features.npz")
    y = features["y_train"].astype(int)
    cifar = Task(features["x_train"], y, y, (features["x_test"], features["y_test"]))
    people = pd.read_csv(folder / "cifar10/human_labels.csv")
    written = {path.stem: texts(path) for path in sorted(folder.glob("noisy/*.csv"))}
    unseen = dict(held_out(folder / "evaluation", cifar)) if (folder / "evaluation").exists() else {}
    for seed in seeds:
        for name, task in written.items():
            yield name, "real", seed, task
            yield name, "clean", seed, replace(task, labels=task.clean)
        for noise in ("aggregate", "random1", "worst"):
            yield "CIFAR-10N", noise, seed, replace(cifar, labels=people[noise].to_numpy())
        for noise, task in variations(cifar, seed):
            yield "CIFAR-10", noise, seed, task
        for name, task in unseen.items():
            yield name, "held out", seed, task


class Training:
    def __init__(self, task: Task) -> None:
        self.x, self.labels = torch.tensor(task.x).float(), torch.tensor(task.labels)
        self._classes, self._batch = int(task.clean.max()) + 1, task.batch
        layers = nn.Linear(task.x.shape[1], task.hidden), nn.ReLU(), nn.Linear(task.hidden, self._classes)
        self._model = nn.Sequential(*layers)
        self._optimiser = torch.optim.Adam(self._model.parameters(), task.rate, fused=True)

    def epoch(self, rows: Tensor) -> Tensor:
        """Train once on the rows, and return the logits that each example got in its own batch."""
        seen = torch.zeros(len(self.x), self._classes)
        for batch in rows[torch.randperm(len(rows))].split(self._batch):
            logits = self._model(self.x[batch])
            seen[batch] = logits.detach()
            self._optimiser.zero_grad()
            nn.functional.cross_entropy(logits, self.labels[batch]).backward()
            self._optimiser.step()
        return seen

    @torch.no_grad()
    def logits(self, x: Tensor) -> Tensor:
        return self._model(x)


def trained(task: Task, seed: int) -> dict[str, NDArray]:
    """Each epoch's logits, in the batches and after them, and its balanced accuracy on clean test labels."""
    torch.manual_seed(seed)
    training, in_batches, after, accuracy = Training(task), [], [], []
    x_test = task.test and torch.tensor(task.test[0]).float()
    for _ in range(task.epochs):
        in_batches.append(training.epoch(torch.arange(len(task.x))))
        after.append(training.logits(training.x))
        if task.test:
            accuracy.append(balanced_accuracy_score(task.test[1], training.logits(x_test).argmax(1)))
    logits = {"in_batches": torch.stack(in_batches).numpy(), "after": torch.stack(after).numpy()}
    return logits | {"accuracy": np.array(accuracy), "labels": task.labels, "clean": task.clean}


def cross_validated(task: Task, seed: int) -> NDArray:
    """Out-of-sample probabilities at the epoch of least held-out loss: later ones would handicap cleanlab."""
    torch.manual_seed(seed)
    logits = torch.zeros(task.epochs // 4, len(task.x), int(task.clean.max()) + 1)
    folds = torch.randperm(len(task.x)).chunk(FOLDS)
    for place, left_out in enumerate(folds):
        training = Training(task)
        for epoch in logits:
            training.epoch(torch.cat(folds[:place] + folds[place + 1 :]))
            epoch[left_out] = training.logits(training.x[left_out])
    return min(logits, key=lambda each: nn.functional.cross_entropy(each, training.labels)).softmax(1).numpy()


def runs(folder: Path, kept: Path, seeds: range) -> Iterator[tuple[str, str, int, dict[str, NDArray]]]:
    """A run is trained once, and read from `kept` thereafter."""
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    kept.mkdir(parents=True, exist_ok=True)
    for data, noise, seed, task in tasks(folder, seeds):
        if not (path := kept / f"{data}_{noise.replace(':', ' to ')}_{seed}.npz").exists():
            np.savez(path, **trained(task, seed), out_of_sample=cross_validated(task, seed))
        yield data, noise, seed, dict(np.load(path))
