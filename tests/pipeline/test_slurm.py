"""What the controller concludes from SLURM's answers. tests/workflow/test_slurm.py asks a real one."""

import asyncio
import os
from types import SimpleNamespace

import pytest

from infocurve.pipeline import slurm
from infocurve.pipeline.engine import polling
from infocurve.pipeline.slurm import Fate


@pytest.mark.parametrize(
    ("queue", "fates"),
    [
        (["7|RUNNING|None", "7|COMPLETED|None"], [Fate.WAITING] * 2),
        (["7|PREEMPTED|None"] * 2, [Fate.WAITING, Fate.PREEMPTED]),
        (["7|PREEMPTED|None", "7|PENDING|BeginTime", "7|PREEMPTED|None"], [Fate.WAITING] * 3),
        (["7|CANCELLED|None"] * 2, [Fate.WAITING, Fate.FAILED]),
        (["7|REQUEUE_HOLD|None"] * 2, [Fate.WAITING] * 2),
        (["", ""], [Fate.WAITING, Fate.FORGOTTEN]),
        ([None] * 3, [Fate.WAITING] * 3),
    ],
)
def test_a_job_is_given_up_only_when_it_is_lost_twice_running(monkeypatch, queue, fates):
    answers, watch = iter(queue), slurm.Watch()
    monkeypatch.setattr(slurm, "ask", lambda *_: next(answers))
    assert [watch.poll(["7"])["7"].fate for _ in queue] == fates


class Submitted(SimpleNamespace):
    __hash__ = object.__hash__


@pytest.fixture
def controller(tmp_path, monkeypatch):
    """Three polls of jobs 7 and 8, which the plugin goes on waiting for, against a stand-in for squeue."""

    def run(squeue):
        for name, text in {"squeue": squeue, "scancel": f'echo "$*" >> {tmp_path}/cancelled'}.items():
            (tmp_path / name).write_text(f"#!/bin/sh\n{text}\n")
            (tmp_path / name).chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path))
        errors, warnings = [], []
        monkeypatch.setattr(polling.logger, "warning", warnings.append)

        async def by_the_plugin(active):
            for each in active:
                yield each

        async def poll(active):
            return [each async for each in executor.check_active_jobs(active)]

        executor = SimpleNamespace(
            workflow=SimpleNamespace(executor_settings=SimpleNamespace(init_seconds_before_status_checks=1)),
            check_active_jobs=by_the_plugin,
            next_seconds_between_status_checks=None,
            report_job_error=lambda _, msg, **__: errors.append(msg),
        )
        active = [
            Submitted(external_jobid=id, job=Submitted(name="train", resources={}), aux={"slurm_logfile": ""})
            for id in "78"
        ]
        unfinished = SimpleNamespace(outputs=SimpleNamespace(all=[tmp_path / "absent"]))
        polling.watch_for_lost_jobs(executor, SimpleNamespace(jobs={each.job: unfinished for each in active}))
        for _ in range(3):
            active = asyncio.run(poll(active))
        return [each.external_jobid for each in active], errors, warnings

    return run


@pytest.mark.parametrize("variable", ["SQUEUE_PARTITION", "SQUEUE_ACCOUNT", "SQUEUE_STATES"])
def test_the_users_filters_hide_no_job(controller, monkeypatch, variable):
    monkeypatch.setenv(variable, "other")
    monkeypatch.setenv("SCANCEL_PARTITION", "other")
    listing = f'[ -n "${variable}" ] || printf "7|RUNNING|None\\n8|PENDING|Priority"'
    assert controller(listing) == (["7", "8"], [], [])
    assert "SCANCEL_PARTITION" not in os.environ  # or Ctrl-C would leave the jobs running


def test_a_job_that_is_given_up_is_cancelled_and_its_ending_is_told(controller, tmp_path):
    waiting, errors, _ = controller("echo '7|CANCELLED|None'")
    assert not waiting and "7 ended CANCELLED" in errors[0] and "8 ended without its results" in errors[1]
    assert (tmp_path / "cancelled").read_text().split() == ["7", "8"]


@pytest.mark.parametrize(
    ("reason", "said"),
    [
        ("QOSMaxMemoryPerJob", "will never start"),
        ("AssocMaxGRESPerNode", "will never start"),
        ("QOSMinGRES", "will never start"),
        ("QOSMaxGRESPerUser", "holds back"),
        ("a reason of some later SLURM", "holds back"),
    ],
)
def test_an_unusual_reason_for_pending_is_told_once(controller, reason, said):
    waiting, _, (warning,) = controller(f'printf "7|PENDING|{reason}\\n8|PENDING|{reason}"')
    assert waiting == ["7", "8"] and f"{said} a train job: {reason}." in warning
