"""Real runs of both trainers, with dropout, batch norm, shuffling and augmentation to disturb.

As a script, under torchrun: `trainings.py TRAINER FOLDER` trains without the callback and with it.
"""

import sys
from itertools import count
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

EXAMPLES, BATCH, EPOCHS = 301, 32, 5
EVERYTHING = {"audit": True, "curvature": {"k": 1, "examples": 32, "tolerance": 0.1}}


class Blobs(Dataset):
    def __init__(self, examples, noise, jitter=0.0, as_dict=False):
        random = np.random.default_rng(examples)
        self.clean = random.integers(3, size=examples)
        self.x = torch.tensor(random.normal(size=(examples, 12)) + 4 * np.eye(3, 12)[self.clean]).float()
        self.labels = (self.clean + (random.random(examples) < noise) * random.integers(1, 3, examples)) % 3
        self._jitter, self._as_dict = jitter, as_dict

    def __len__(self):
        return len(self.x)

    def __getitem__(self, index):
        x, label = self.x[index] + self._jitter * torch.randn(12), int(self.labels[index])
        return {"x": x, "labels": label} if self._as_dict else (x, label)


def network():
    return nn.Sequential(nn.Linear(12, 64), nn.BatchNorm1d(64), nn.Tanh(), nn.Dropout(0.1), nn.Linear(64, 3))


def lightning(
    folder, options, epochs=EPOCHS, resume=None, jitter=0.1, devices=1, sampler=None, validate=True, **flags
):
    """The model, the callback, and the scalars in the trainer's logger."""
    import lightning.pytorch as pl
    import pandas as pd

    from infocurve.lightning import Callback

    class Module(pl.LightningModule):
        def __init__(self):
            super().__init__()
            self.network = network()

        def forward(self, x):
            return self.network(x)

        def training_step(self, batch):
            return nn.functional.cross_entropy(self(batch[0]), batch[1])

        def validation_step(self, batch):
            self(batch[0])

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters(), 0.005)

    torch.manual_seed(0)
    module, callback = Module(), None if options is None else Callback(folder / "log", **options)
    trainer = pl.Trainer(
        accelerator="cpu",
        devices=devices,
        max_epochs=epochs,
        logger=pl.loggers.CSVLogger(folder),
        callbacks=[pl.callbacks.ModelCheckpoint(folder, "{epoch}", save_top_k=-1), *filter(None, [callback])],
        enable_progress_bar=False,
        enable_model_summary=False,
        **flags,
    )
    train = DataLoader(Blobs(EXAMPLES, 0.25, jitter), BATCH, shuffle=sampler is None, sampler=sampler)
    checkpoint = resume and folder / f"epoch={resume - 1}.ckpt"
    trainer.fit(module, train, DataLoader(Blobs(75, 0), BATCH) if validate else None, ckpt_path=checkpoint)
    metrics = max(folder.glob("lightning_logs/*/metrics.csv"), default=None)
    return module.network, callback, pd.read_csv(metrics) if callback and trainer.is_global_zero else None


def huggingface(
    folder,
    options,
    epochs=EPOCHS,
    resume=None,
    jitter=0.1,
    devices=1,
    validate=True,
    callbacks=None,
    schedule="constant",
):
    import pandas as pd
    from transformers import Trainer, TrainingArguments

    from infocurve.huggingface import Callback

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.network = network()

        def forward(self, x, labels=None):
            logits = self.network(x)
            loss = {} if labels is None else {"loss": nn.functional.cross_entropy(logits, labels)}
            return loss | {"logits": logits}

    torch.manual_seed(0)
    arguments = TrainingArguments(
        folder,
        use_cpu=True,
        ddp_backend="gloo" if devices > 1 else None,
        num_train_epochs=epochs,
        learning_rate=0.005,
        lr_scheduler_type=schedule,
        per_device_train_batch_size=BATCH,
        per_device_eval_batch_size=BATCH,
        save_strategy="epoch",
        logging_steps=2,
        disable_tqdm=True,
        report_to=[],
    )
    trainer = Trainer(
        model := Model(),
        arguments,
        callbacks=callbacks,
        train_dataset=Blobs(EXAMPLES, 0.25, jitter, as_dict=True),
        eval_dataset=Blobs(75, 0, as_dict=True) if validate else None,
    )
    if callback := None if options is None else Callback(trainer, folder / "log", **options):
        trainer.add_callback(callback)
    trainer.train(resume and str(folder / f"checkpoint-{10 * resume}"))
    return model.network, callback, pd.DataFrame(trainer.state.log_history)


TRAINERS = {"lightning": lightning, "huggingface": huggingface}


def same_training(train, folder, **settings):
    """The weights, the buffers and the random state end the same with the callback as without it."""
    ends = []
    for name, options in (("without", None), ("with", EVERYTHING)):
        result = train(folder / name, options, **settings)
        ends.append(result[0].state_dict() | {"random": torch.get_rng_state()})
    torch.testing.assert_close(*ends, rtol=0, atol=0)
    return result


def failing_in_the_second_process():
    """Its 30th batch of predictions can't be read, and nor can any after it."""
    from infocurve.callbacks import examples

    check, calls = examples.checked_batch, count()

    def failing(*arguments):
        if torch.distributed.get_rank() == 1 and next(calls) >= 29:
            raise MemoryError
        return check(*arguments)

    return patch.object(examples, "checked_batch", failing)


if __name__ == "__main__":
    train, folder = TRAINERS[sys.argv[1]], Path(sys.argv[2])
    same_training(train, folder, devices=2)
    with failing_in_the_second_process():
        same_training(train, folder / "failed", devices=2, epochs=3)
    train(folder / "stopped", {"stop": True}, epochs=40, devices=2)
