"""What the controller concludes from SLURM's answers. tests/workflow/test_slurm.py asks a real one."""

import pytest

from infocurve.pipeline import slurm
from infocurve.pipeline.slurm import Fate


@pytest.mark.parametrize(
    ("queue", "accounting", "fates"),
    [
        (["7|RUNNING|None", "7|COMPLETED|None"], None, [Fate.WAITING, Fate.COMPLETED]),
        (["7|PREEMPTED|None"] * 2, None, [Fate.WAITING, Fate.PREEMPTED]),
        (["7|PREEMPTED|None", "7|PENDING|BeginTime", "7|PREEMPTED|None"], None, [Fate.WAITING] * 3),
        (["", ""], None, [Fate.WAITING, Fate.FORGOTTEN]),
        ([None] * 3, None, [Fate.WAITING] * 3),
        ([""], "7|CANCELLED by 1000|None", [Fate.FAILED]),
        ([""], "7|COMPLETED|None", [Fate.COMPLETED]),
        (["", ""], "7|RUNNING|None", [Fate.WAITING, Fate.FORGOTTEN]),
    ],
)
def test_a_job_is_waited_for_exactly_while_it_may_still_run(monkeypatch, queue, accounting, fates):
    answers = {"squeue": iter(queue), **({"sacct": iter([accounting] * 9)} if accounting else {})}
    monkeypatch.setattr(slurm, "ask", lambda command, *_: next(answers[command]))
    watch = slurm.Watch("run", accounting=bool(accounting))
    assert [watch.poll(["7"])["7"].fate for _ in queue] == fates
