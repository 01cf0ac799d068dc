"""The private names of Snakemake and its SLURM plugin that the engine relies on."""

import asyncio
import inspect
import re
from types import SimpleNamespace

import pytest
import snakemake.api  # noqa: F401 (first, or its modules import each other in a circle)
from snakemake.dag import DAG
from snakemake.jobs import AbstractJob, Job, Reason
from snakemake.rules import Rule
from snakemake.scheduling.job_scheduler import JobScheduler
from snakemake_executor_plugin_slurm import Executor, ExecutorSettings

from infocurve.pipeline import slurm
from infocurve.pipeline.engine.polling import watch_for_lost_jobs

USED = {
    DAG: "check_incomplete init postprocess check_output_mtime toposorted needrun_jobs bfs dependencies"
    " _reason forcefiles forcerules",
    Job: "_resources _scheduler_resources attempt",
    AbstractJob: "_get_scheduler_resources",
    Rule: "expand_resources",
    JobScheduler: "schedule _schedule_reevalutation _open_jobs _executor dryrun touch",
    Executor: "check_active_jobs next_seconds_between_status_checks",
    ExecutorSettings: "status_command init_seconds_before_status_checks keep_successful_logs",
}


@pytest.mark.parametrize("owner", USED, ids=lambda owner: owner.__name__)
def test_each_name_is_still_there(owner):
    source = inspect.getsource(owner)
    assert [
        name for name in USED[owner].split() if not re.search(rf"(def |self\.|^    ){name}\b", source, re.M)
    ] == []


def test_snakemake_has_no_reason_to_rerun_that_the_engine_does_not_know():
    reasons = set(re.findall(r"self\.(\w+)", inspect.getsource(Reason.__bool__)))
    ignored = {"updated_input", "code_changed", "params_changed", "software_stack_changed", "input_changed"}
    obeyed = {"missing_output", "forced", "updated_input_run", "noio", "nooutput", "pipe", "service"}
    assert reasons == ignored | obeyed | {"unfinished_queue_input", "finished"}


def test_stale_jobs_are_forced_before_snakemake_decides_what_runs():
    source = inspect.getsource(DAG.init)
    assert (
        source.index("self.cleanup()")
        < source.index("self.check_incomplete(")
        < source.index("update_needrun")
    )


def test_the_plugin_polls_first_and_keeps_a_users_jobs(monkeypatch):
    class Submitted(SimpleNamespace):
        __hash__ = object.__hash__

    ours, failed, users = (
        Submitted(
            external_jobid=name,
            job=Submitted(name=name, resources={}, attempt=2),
            aux={"slurm_logfile": "log"},
        )
        for name in ("ours", "failed", "users")
    )
    settled = []

    async def by_the_plugin(active):
        for each in active:
            if each is not failed:
                yield each

    settings = SimpleNamespace(init_seconds_before_status_checks=40, status_command="sacct")
    executor = SimpleNamespace(
        workflow=SimpleNamespace(executor_settings=settings),
        check_active_jobs=by_the_plugin,
        next_seconds_between_status_checks=None,
        report_job_error=lambda each, **_: settled.append(each),
    )
    monkeypatch.setattr(slurm, "cluster_config", lambda: {"MinJobAge": "30 sec"})
    monkeypatch.setattr(slurm, "ask", lambda *_: "ours|PREEMPTED|None\nusers|PREEMPTED|None")
    watch_for_lost_jobs(executor, SimpleNamespace(jobs={ours.job: None, failed.job: None}))

    async def poll(active):
        return [each async for each in executor.check_active_jobs(active)]

    assert asyncio.run(poll(asyncio.run(poll([ours, failed, users])))) == [users]
    assert (settled, ours.job.attempt) == ([ours], 1)
    assert (settings.status_command, settings.init_seconds_before_status_checks) == ("squeue", 10)
