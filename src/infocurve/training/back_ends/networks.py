"""What the training loop asks of a back end."""

from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from torch import Tensor


class Networks(Protocol):
    """Some runs' networks and their optimiser, as a back end holds them."""

    chunk: int  # examples to evaluate at a time

    def update(self, rows: "Tensor", labels: "Tensor", step: int, epoch: int) -> None:
        """Take one step of the recipe on these training rows. Both are (runs, batch), of any integers."""

    def logits(self, x: "Tensor") -> "Tensor":
        """Return (runs, classes, examples), in evaluation mode, for inputs that all runs share."""

    def tensors(self) -> dict[str, "Tensor"]:
        """Return live views of the state dict, each with the runs in front."""

    def state_dict(self) -> dict[str, Any]:
        """Return what the next updates depend on, beside `tensors`.

        All back ends of one model and recipe give it the same form, so that a checkpoint continues on any
        device. If one of them stacks runs, it holds only tensors with the runs in front.
        """

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Put back what `state_dict` returned."""

    def close(self) -> None:
        """End any process that it started."""
