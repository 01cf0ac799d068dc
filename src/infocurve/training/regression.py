"""Full-batch gradient descent of a block of students, each on a few rows from its own teacher."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from infocurve.data.teacher import Teacher, unpack_bits
from infocurve.data.validation import fitted_examples
from infocurve.models.build import build
from infocurve.models.stacked import StackedMlp
from infocurve.training.records import Records


class Students:
    """Each run's own events (its crossing, its switch) are masks, so no step waits for the device."""

    def __init__(
        self, spec: Mapping[str, Any], device: torch.device, dtype: torch.dtype = torch.float32
    ) -> None:
        data, self._training = spec["data"], spec["training"]
        self.runs, self.steps = range(*spec["runs"]), self._training["steps"]
        self.teachers = [Teacher.draw(data, run) for run in self.runs]
        rows = [teacher.training_rows(data["train"]) for teacher in self.teachers]
        targets = np.array([teacher.targets(x) for teacher, x in zip(self.teachers, rows, strict=True)])
        self._x = (
            torch.from_numpy(unpack_bits(np.stack(rows), data["bits"])).to(device, dtype).mT.contiguous()
        )
        self._clean, self._noisy = torch.from_numpy(targets).to(device, dtype).unbind(dim=1)
        self._fitted = fitted_examples(data["train"], self._training["validation"])
        self._targets = self._clean if self._training["switch"] else self._noisy

        self.stack = StackedMlp(
            [build(spec["model"], run, bits=data["bits"]) for run in self.runs], device, dtype
        )
        self.switched, self.crossed = torch.zeros(2, len(self.runs), dtype=torch.bool, device=device)
        self.crossing_step = torch.zeros(len(self.runs), dtype=torch.int64, device=device)
        self.at_crossing = {name: tensor.clone() for name, tensor in self.stack.tensors.items()}
        self.snapshot_steps = [*range(0, self.steps, self._training["snapshot_every"]), self.steps]
        self._due = set(self.snapshot_steps)
        self.log, self.snapshots = Records(self.steps + 1), Records(len(self.snapshot_steps))

    def observe(self, step: int) -> None:
        self._activations = self.stack.forward(self._x)
        outputs = self._activations[-1][:, 0]
        if step in self._due:
            self.snapshots.append(self.stack.tensors)
            switch = self._training["switch"]
            if switch and step >= switch["after"]:
                self.switched |= self._mse(outputs - self._clean) < switch["below"]
                self._follow_switch()
        self._residuals = outputs - self._targets
        train_mse, teacher_mse = self._mse(self._residuals), self._mse(self._clean - self._targets)
        self.log.append(
            {
                "train_mse": train_mse,
                "teacher_mse": teacher_mse,
                "validation_mse": self._residuals[:, self._fitted :].square().mean(dim=1),
                "switched": self.switched,
            }
        )
        # The crossing falls between snapshots, so each run keeps its latest weights until it has crossed.
        self.crossing_step.masked_fill_(~self.crossed, step)
        for name, kept in self.at_crossing.items():
            crossed = self.crossed.view(-1, *[1] * (kept.dim() - 1))
            torch.where(crossed, kept, self.stack.tensors[name], out=kept)
        self.crossed |= train_mse <= teacher_mse

    def update(self, step: int) -> None:
        self._residuals[:, self._fitted :] = 0
        self.stack.backward(self._activations, self._residuals[:, None])
        self.stack.parameters.sub_(self.stack.gradient, alpha=self._training["rate"] * 2 / self._fitted)

    def _mse(self, residuals: Tensor) -> Tensor:
        return residuals[:, : self._fitted].square().mean(dim=1)

    def _follow_switch(self) -> None:
        if (switch := self._training["switch"]) and switch["to"] == "noisy":
            self._targets = torch.where(self.switched[:, None], self._noisy, self._clean)

    def _tensors(self) -> list[Tensor]:
        return [
            self.stack.parameters,
            self.switched,
            self.crossed,
            self.crossing_step,
            *self.at_crossing.values(),
        ]

    def state_dict(self) -> dict[str, Any]:
        return {
            "tensors": self._tensors(),
            "log": self.log.state_dict(),
            "snapshots": self.snapshots.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for tensor, saved in zip(self._tensors(), state["tensors"], strict=True):
            tensor.copy_(saved)
        self.log.load_state_dict(state["log"], self._x.device)
        self.snapshots.load_state_dict(state["snapshots"], self._x.device)
        self._follow_switch()
