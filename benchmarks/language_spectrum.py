"""`python -m benchmarks.language_spectrum`: the Hessian of distilgpt2's 82 million weights, on a sentence.

λ₁ must take under 3.5 GB and the top five under 6 GB, with the default options and so with the check. Each
runs in a fresh process, and the peak is the whole process's. It downloads the model. Linux only.
"""

import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

from benchmarks.spectrum_memory import resident_mib

MODEL = "distilbert/distilgpt2"
SENTENCE = "The sharpness of a network's loss rises until gradient descent can only just follow it."
ALLOWED_GB = {1: 3.5, 5: 6.0}


def measure(k: int) -> bool:
    from transformers import AutoModelForCausalLM, AutoTokenizer

    from infocurve.curvature import spectrum

    model = AutoModelForCausalLM.from_pretrained(MODEL)
    batch = AutoTokenizer.from_pretrained(MODEL)(SENTENCE, return_tensors="pt")
    started = time.process_time()
    found = spectrum(model, None, [{**batch, "labels": batch["input_ids"]}], k)
    seconds, peak = time.process_time() - started, resident_mib("VmHWM") * 2**20 / 1e9
    print(f"{found.values.tolist()}: {found.products} products, {seconds:.0f} s, {peak:.2f} GB", flush=True)
    return found.complete and peak < ALLOWED_GB[k]


if __name__ == "__main__":
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        sys.exit(not all(list(pool.map(measure, ALLOWED_GB))))
