"""A job's request for a GPU, in the words of the user's cluster.

A profile sets resources for a whole rule, but of one rule's jobs only some may need a GPU.
"""

from collections.abc import Mapping
from typing import Any


def uses_a_gpu(resources: Mapping[str, Any]) -> bool:
    """Return whether the job with these resources computes on a GPU."""
    return resources.get("device", "cpu") != "cpu"


def for_its_device(resources: Mapping[str, Any]) -> dict[str, Any]:
    """Return a job's resources, with what the profile says of GPUs applied only if the job uses one.

    >>> for_its_device({"device": "cuda", "gpu": 1, "gres": "gpu:1", "gpu_partition": "a100"})
    {'device': 'cuda', 'gres': 'gpu:1', 'slurm_partition': 'a100'}
    >>> for_its_device({"device": "cpu", "gpu": 0, "gres": "gpu:1,ssd:9", "gpu_partition": "a100"})
    {'device': 'cpu', 'gpu': 0, 'gres': 'ssd:9'}
    """
    asked = dict(resources)
    gpu_partition = asked.pop("gpu_partition", None)
    generic = str(asked.get("gres", "")).split(",")
    without_gpus = [each for each in generic if each.partition(":")[0] != "gpu"]
    if not uses_a_gpu(asked):
        asked["gres"] = ",".join(without_gpus)
        asked.pop("gpu_model", None)
    elif without_gpus != generic:
        # Either would add --gpus, which such a cluster refuses.
        asked.pop("gpu", None)
        asked.pop("gpu_model", None)
    if gpu_partition and uses_a_gpu(asked):
        asked["slurm_partition"] = gpu_partition
    if not asked.get("gres"):
        asked.pop("gres", None)
    return asked
