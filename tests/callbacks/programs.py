"""Small programs for both trainers, put together from a sampler, a layout of the batches and options.

Each notes by itself what it trains on and what its validations find, so the callback has something to be
compared with. An example's first feature is its index, in thousandths.
"""

import copy
from collections import namedtuple
from dataclasses import dataclass, field
from unittest.mock import patch

import pandas as pd
import torch
from torch import nn
from torch.nn.functional import cross_entropy, one_hot
from torch.utils import data

ROWS, BATCH = 45, 11
_generator = torch.Generator().manual_seed(0)
CLEAN = torch.arange(ROWS) % 3
X = torch.randn(ROWS, 6, generator=_generator) + one_hot(CLEAN, 6).flip(1)
X[:, 0] = torch.arange(ROWS) / 1000
Y = CLEAN.where(torch.arange(ROWS) % 5 > 0, (CLEAN + 1) % 3)
Named = namedtuple("Named", "index image target")


class Uneven:
    """Batches of several sizes from a part of the rows, shuffled by a count of its own."""

    epoch = 0

    def __iter__(self):
        self.epoch += 1
        rows = torch.randperm(40, generator=torch.Generator().manual_seed(self.epoch))
        return iter(part.tolist() for part in rows.split([5, 17, 8, 10]))

    def __len__(self):
        return 4


def _weighted():
    return data.WeightedRandomSampler((torch.arange(ROWS) >= 9).float(), 33)


# The options of each loader, and the rows that it can draw.
SAMPLERS = {
    "in order": (lambda: {"batch_size": BATCH}, range(ROWS)),
    "shuffled": (lambda: {"batch_size": BATCH, "shuffle": True}, range(ROWS)),
    "the last dropped": (lambda: {"batch_size": BATCH, "drop_last": True}, range(44)),
    "a random last dropped": (lambda: {"batch_size": BATCH, "shuffle": True, "drop_last": True}, range(ROWS)),
    "its own generator": (
        lambda: {"batch_size": BATCH, "shuffle": True, "generator": torch.Generator().manual_seed(1)},
        range(ROWS),
    ),
    "a fold": (
        lambda: {"batch_size": BATCH, "sampler": data.SubsetRandomSampler(range(7, 40))},
        range(7, 40),
    ),
    "weighted": (lambda: {"batch_size": BATCH, "sampler": _weighted()}, range(9, ROWS)),
    "uneven": (lambda: {"batch_sampler": Uneven()}, range(40)),
}
VALIDATION_SAMPLERS = {
    "in order": lambda: {"batch_size": 20, "generator": torch.Generator()},  # which keeps off dropout's
    "shuffled": lambda: {"batch_size": 20, "shuffle": True},
    "the last dropped": lambda: {"batch_size": 20, "drop_last": True},
    "some twice": lambda: {"batch_sampler": [[0, 5, 5, 9], list(range(30))]},
}
# How a row is made of an index and a label, and how a step finds the inputs and the labels in a batch.
LAYOUTS = {
    "pair": (lambda i, y: (X[i], y), lambda b: b),
    "with the index": (lambda i, y: (X[i], y, i), lambda b: b[:2]),
    "the clean label first": (lambda i, y: (X[i], CLEAN[i], y), lambda b: (b[0], b[2])),
    "image and label": (lambda i, y: {"image": X[i], "label": y}, lambda b: (b["image"], b["label"])),
    "other names": (lambda i, y: {"id": i, "y": y, "x": X[i], "path": "a"}, lambda b: (b["x"], b["y"])),
    "named tuple": (lambda i, y: Named(i, X[i], y), lambda b: (b.image, b.target)),
    "prepared in the step": (lambda i, y: (X[i].view(2, 3) * 4, y), lambda b: (b[0].flatten(1) / 4, b[1])),
}
LABELS = {
    "numbers": Y,
    "one-hot": one_hot(Y).float(),
    "some missing": Y.where(torch.arange(ROWS) % 7 > 0, -1),
}


@dataclass
class Outcome:
    weights: dict = field(default_factory=dict)
    trained: set = field(default_factory=set)
    errors: dict = field(default_factory=dict)  # of the trainer's first validation at each step
    callback: object = None
    trainer: object = None


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(6, 8), nn.Tanh(), nn.Dropout(0.2), nn.Linear(8, 3))


def misses(logits, labels):
    """Return whether each labelled example is wrong."""
    classes = labels.argmax(1) if labels.ndim == 2 else labels
    return (logits.argmax(1) != classes)[classes >= 0].tolist()


def loss_of(logits, labels):
    return cross_entropy(logits, labels, ignore_index=-1 if labels.ndim == 1 else -100).nan_to_num()


def indices(x):
    return (x[:, 0] * 1000).round().int().tolist()


def logged(folder):
    return pd.concat(map(pd.read_parquet, sorted(folder.glob("predictions/[!.]*"))))


def logged_errors(folder):
    rows = logged(folder).query("split != 'train'")
    return (rows.y_true != rows.y_pred).groupby(rows.step).mean().to_dict()


def swap(network, average):
    for ours, theirs in zip(network.parameters(), average.parameters(), strict=True):
        ours.data, theirs.data = theirs.data, ours.data


def follow(network, average):
    for ours, theirs in zip(network.parameters(), average.parameters(), strict=True):
        theirs.data.lerp_(ours.data, 0.1)


def lightning(
    folder,
    options,
    sampler="in order",
    validation="in order",
    layout="pair",
    labels="numbers",
    averaging=None,
    has_forward=True,
    **flags,
):
    """Train with the callback's `options`, or with None without it."""
    import lightning.pytorch as pl

    from infocurve.lightning import Callback

    (row, parts), outcome, wrong = LAYOUTS[layout], Outcome(), []

    class Module(pl.LightningModule):
        def __init__(self):
            super().__init__()
            self.network = network()
            self.average = copy.deepcopy(self.network).requires_grad_(False)

        def training_step(self, batch):
            x, y = parts(batch)
            loss = loss_of(self(x) if has_forward else self.network(x), y)
            outcome.trained.update(indices(x))
            return loss

        def on_train_batch_end(self, *_):
            follow(self.network, self.average)

        def validation_step(self, batch, batch_idx):
            x, y = parts(batch)
            logits = self.average(x) if averaging == "in the step" else self.network(x)
            self.log("loss", loss_of(logits, y), batch_size=len(x))
            wrong.extend(misses(logits, y))

        def on_validation_epoch_end(self):
            if not self.trainer.sanity_checking:
                outcome.errors.setdefault(self.global_step, sum(wrong) / len(wrong))
            wrong.clear()

        def configure_optimizers(self):
            return torch.optim.Adam(self.network.parameters(), 0.1)

    class Swapping(pl.Callback):
        def on_validation_start(self, trainer, module):
            swap(module.network, module.average)

        on_validation_end = on_validation_start

    if has_forward:
        Module.forward = lambda self, x: self.network(x)
    others = {"Lightning's": [pl.callbacks.EMAWeightAveraging(decay=0.9)], "in hooks": [Swapping()]}
    outcome.callback = None if options is None else Callback(folder, **options)
    quiet = dict.fromkeys(
        ["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False
    )
    callbacks = [*filter(None, [outcome.callback]), *others.get(averaging, [])]
    outcome.trainer = pl.Trainer(accelerator="cpu", callbacks=callbacks, **{"max_epochs": 2} | quiet | flags)
    rows = [row(i, LABELS[labels][i]) for i in range(ROWS)]
    loaders = (
        data.DataLoader(rows, **each()) for each in (SAMPLERS[sampler][0], VALIDATION_SAMPLERS[validation])
    )
    outcome.trainer.fit(module := Module(), *loaders)
    outcome.weights = module.state_dict() | {"random": torch.get_rng_state()}
    return outcome


def huggingface(
    folder,
    options,
    sampler=None,
    layout="labels",
    labels="numbers",
    averaging=None,
    callbacks=None,
    **arguments,
):
    """The layouts are the label's name, a column that the trainer takes out, or a loss of its own."""
    from transformers import Trainer, TrainingArguments

    from infocurve.huggingface import Callback

    name, outcome = "topic" if layout == "topic" else "labels", Outcome()

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.network = network()
            self.average = copy.deepcopy(self.network).requires_grad_(False)

        def forward(self, x, labels=None, topic=None):
            logits, y = self.network(x), labels if topic is None else topic
            if self.training:
                outcome.trained.update(indices(x))
                follow(self.network, self.average)
            if layout == "own loss":
                return logits
            return (
                (loss_of(logits, y), logits)
                if layout == "tuple"
                else {"loss": loss_of(logits, y), "logits": logits}
            )

    class Custom(Trainer):
        calls, jitter = 0, torch.Generator().manual_seed(0)

        def get_train_dataloader(self):
            if sampler is None:
                return super().get_train_dataloader()
            return data.DataLoader(
                self.train_dataset, collate_fn=self.data_collator, **SAMPLERS[sampler][0]()
            )

        def compute_loss(self, model, inputs, return_outputs=False, **keywords):
            inputs = {key: part for key, part in inputs.items() if key != "source"}
            if layout != "own loss":
                return super().compute_loss(model, inputs, return_outputs, **keywords)
            self.calls += 1
            logits = model(inputs["x"]) + torch.tensor([0.5, 0, 0])
            loss = loss_of(logits, inputs["labels"]) * (
                1 / self.calls + torch.rand((), generator=self.jitter)
            )
            return (loss, {"logits": logits}) if return_outputs else loss

        def evaluate(self, *arguments, **keywords):
            if averaging:
                swap(self.model.network, self.model.average)
            metrics = super().evaluate(*arguments, **keywords)
            if averaging:
                swap(self.model.network, self.model.average)
            outcome.errors.setdefault(self.state.global_step, metrics["eval_error"])
            return metrics

    def metrics(found):
        wrong = misses(torch.tensor(found.predictions), torch.tensor(found.label_ids))
        return {"error": sum(wrong) / len(wrong)}

    usual = {
        "num_train_epochs": 2,
        "learning_rate": 0.1,
        "per_device_train_batch_size": BATCH,
        "per_device_eval_batch_size": 20,
        "eval_strategy": "epoch",
        "save_strategy": "no",
        "remove_unused_columns": layout != "extra column",
    }
    quiet = {"use_cpu": True, "disable_tqdm": True, "report_to": []}
    settings = TrainingArguments(folder, label_names=[name], **usual | quiet | arguments)
    extra = {"source": 1} if layout == "extra column" else {}
    rows = [{"x": X[i], name: LABELS[labels][i]} | extra for i in range(ROWS)]
    collator = data.default_collate
    outcome.trainer = Custom(
        Model(), settings, collator, rows, rows, compute_metrics=metrics, callbacks=callbacks
    )
    if options is not None:
        outcome.callback = Callback(outcome.trainer, folder, **options)
        outcome.trainer.add_callback(outcome.callback)
    with patch("gc.collect"):  # which the Trainer calls, and which takes longer than this training
        outcome.trainer.train()
    outcome.weights = outcome.trainer.model.state_dict() | {"random": torch.get_rng_state()}
    return outcome
