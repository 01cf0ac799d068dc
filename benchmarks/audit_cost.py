"""`python -m benchmarks.audit_cost [EXAMPLES [EPOCHS]]`: the cost of recording for an audit, and of one."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch

import infocurve
from infocurve.models.convolutional import lenet5

# Linux's own count: getrusage would report the peak of the process that started this one.
AUDIT = """
import re, sys, time, infocurve
audit, started = infocurve.audit, time.process_time()
found = audit(sys.argv[1])
rate, _ = found.rate, found.suspects
peak = int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) / 1024
print(f"{time.process_time() - started:.1f} CPU-seconds, {peak:.0f} MiB, rate {rate:.3f}", end="; ")
started, sample = time.process_time(), found.sample()
suggested = found.suspects.set_index("id")["suggested"][sample["id"]].to_numpy()
found.checked(sample.assign(correct_label=suggested)).labels
peak = int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) / 1024
print(f"correcting them takes {time.process_time() - started:.1f} more, and {peak:.0f} MiB")
"""

ARRAY = """
import re, sys, numpy as np
from infocurve import audit
def mebibytes(name):
    return int(re.search(name + r":\\s*(\\d+)", open("/proc/self/status").read())[1]) / 1024
classes, random = int(sys.argv[1]), np.random.default_rng(0)
scores = random.standard_normal((50_000_000 // classes, classes), np.float32)
labels = scores.argmax(1)
labels[::10] = random.integers(classes, size=len(labels[::10]))
before = mebibytes("VmRSS")
audit(labels, scores)
print(f"{1 + (mebibytes('VmHWM') - before) * 2**20 / scores.nbytes:.1f}")
"""


def recording(folder: str) -> None:
    """Timed in turns within one epoch of 60,000 digits, so that other work disturbs both alike."""
    model, images, labels = lenet5(), torch.randn(60_000, 1, 28, 28), torch.randint(10, (60_000,))
    optimiser = torch.optim.Adam(model.parameters(), fused=True)
    recorder, spent, began = infocurve.Recorder(folder), 0.0, 0.0
    for epoch, rows in enumerate((256, 60_000)):
        spent, began = 0.0, time.process_time()
        for ids in torch.randperm(rows).split(128):
            logits = model(images[ids])
            optimiser.zero_grad()
            torch.nn.functional.cross_entropy(logits, labels[ids]).backward()
            optimiser.step()
            started = time.process_time()
            recorder.add(epoch, labels[ids], logits, split="train", ids=ids)
            spent += time.process_time() - started
        started = time.process_time()
        recorder.close()
        spent += time.process_time() - started
    training = time.process_time() - began - spent
    print(f"LeNet-5: an epoch takes {training:.2f} s, and recording it {spent:.3f} s: {spent / training:.1%}")


def auditing(folder: str, examples: int, epochs: int) -> None:
    random = np.random.default_rng(0)
    clean = random.integers(10, size=examples)
    labels = (clean + (random.random(examples) < 0.2) * random.integers(1, 10, examples)) % 10
    logits = random.standard_normal((examples, 10), np.float32)
    logits[np.arange(examples), clean] += 3
    with infocurve.Recorder(folder) as recorder:
        for epoch in range(epochs):
            # Slow learning, which makes the audit read every epoch in full.
            logits[np.arange(examples), clean] += 0.3 / (epoch + 1)
            for ids in np.array_split(random.permutation(examples), 100):
                recorder.add(epoch, labels[ids], logits[ids], split="train", ids=ids)
    size = sum(path.stat().st_size for path in Path(folder).iterdir()) / examples / epochs
    cost = subprocess.check_output([sys.executable, "-c", AUDIT, folder], text=True).strip()
    print(f"{examples:,} examples over {epochs} epochs, at {size:.0f} bytes a row: {cost}", flush=True)


def main(examples: int = 1_000_000, epochs: int = 50) -> None:
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        recording(folder)
    for size in (examples // 4, examples):
        with tempfile.TemporaryDirectory() as folder:
            auditing(folder, size, epochs)
    for classes in (10, 100, 10_000):
        peak = subprocess.check_output([sys.executable, "-Wignore", "-c", ARRAY, str(classes)], text=True)
        print(f"200 MB of scores for {classes:,} classes: {peak.strip()} times that at the peak, in all")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
