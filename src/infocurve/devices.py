"""Which device a job computes on. It is decided inside the job: a login node has no GPU."""

import torch

from infocurve.errors import InputError


def choose_device(wanted: str) -> torch.device:
    if wanted == "auto":
        wanted = "cuda" if torch.cuda.is_available() else "cpu"
    if wanted == "cuda":
        if not torch.cuda.is_available():
            raise InputError(
                "device is cuda, but PyTorch sees no GPU here. For the CPU, pass --config device=cpu."
            )
        # TF32 keeps 10 bits of each factor: too few for eigenvalues, or for agreeing with the CPU.
        torch.backends.cudnn.allow_tf32 = False
    return torch.device(wanted)


def describe(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else device.type
