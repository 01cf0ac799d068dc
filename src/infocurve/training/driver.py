"""The one training loop."""

from typing import Any, Protocol

from infocurve.training.checkpoint import Checkpoint


class Learner(Protocol):
    """A block of runs. Step n is the state after n updates."""

    steps: int

    def observe(self, step: int) -> None:
        """Log whatever is due at this step."""

    def update(self, step: int) -> None:
        """Go from this step to the next, without waiting for the device."""

    def state_dict(self) -> dict[str, Any]:
        """All that the rest of the run depends on, and the log so far."""

    def load_state_dict(self, state: dict[str, Any]) -> None: ...


def drive(learner: Learner, checkpoint: Checkpoint) -> None:
    start = 0
    if saved := checkpoint.load():
        start, state = saved
        learner.load_state_dict(state)
    with checkpoint.catching_termination():
        for step in range(start, learner.steps):
            learner.observe(step)
            learner.update(step)
            if checkpoint.due():
                checkpoint.save(step + 1, learner.state_dict())
    learner.observe(learner.steps)
