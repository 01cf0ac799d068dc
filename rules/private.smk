# All that the workflow touches of the private parts of Snakemake and its SLURM plugin. The tests in
# tests/workflow/ fail if they change.
import json
import logging
from collections import Counter

from snakemake.dag import DAG
from snakemake.jobs import Job

from infocurve.pipeline import outlook, slurm
from infocurve.pipeline.call import by_name
from infocurve.pipeline.freshness import Auditor
from infocurve.pipeline.runner import files_of
from infocurve.pipeline.workers import start_workers
from infocurve.storage.atomic import check_writable


# Snakemake reruns a job by its files' times and its own notes, and has no public way to decide otherwise.
async def no_time(*arguments):
    return None


def has_order(job):
    return "order" in job.rule.params.keys()


def why_stale(job):
    order = json.loads(job.params.order)
    files = (files_of(by_name(each)).all for each in (job.input, job.output))
    return AUDITOR.why_stale(order["settings"], order["code"], *files)


async def force_stale_jobs(dag, *arguments, original=DAG.update_needrun, **options):
    DAG.update_needrun = original
    reasons = Counter()
    with plain_errors():
        for job in dag.jobs:
            if (
                has_order(job)
                and job.rule.name not in ("download", "fetch_model")
                and (why := why_stale(job))
            ):
                dag.forcefiles.update(job.output)
                reasons[job.rule.name, why] += 1
    AUDITOR.save()
    for (name, why), count in sorted(reasons.items()):
        logger.info(f"infocurve: the results of {count} {name} job{'s' * (count > 1)} are stale: {why}")
    await original(dag, *arguments, **options)
    if file := os.environ.get(outlook.VARIABLE):
        Path(file).write_text(outlook_of([*filter(has_order, dag.needrun_jobs())]).model_dump_json())


def outlook_of(pending):
    asked = [job.resources for job in pending if job.resources.get("runtime")]
    submissions = [
        outlook.Submission(
            partition=each.get("slurm_partition"),
            gpus=each.get("gpu", 0),
            minutes=each.runtime,
            megabytes=each.mem_mb,
        )
        for each in asked
    ]
    values = [Order.model_validate_json(job.params.order).job for job in pending]
    # A dry run has no executor to ask, but only the cluster's profile sets this.
    return outlook.outlook(plan, values, submissions, "INFOCURVE_DEFAULT_SCALE" in os.environ)


# In place of the plugin's own polling: infocurve.pipeline.slurm says why.
async def check_active_jobs(executor, active):
    if not hasattr(executor, "watch"):
        executor.watch = slurm.Watch(executor.run_uuid, slurm.has_accounting(slurm.cluster_config()))
    keys = "cluster", "clusters", "slurm_cluster"
    clusters = {name for each in active for key in keys if (name := each.job.resources.get(key))}
    statuses = executor.watch.poll([each.external_jobid for each in active], clusters) if active else {}
    for each in active:
        status, job, log = statuses[each.external_jobid], each.job, Path(each.aux["slurm_logfile"])
        if status.fate is slurm.Fate.WAITING:
            if status.detail.endswith(slurm.HOPELESS) and each.aux.get("told") != status.detail:
                each.aux["told"] = status.detail
                logger.warning(
                    f"warning: SLURM will not start job {each.external_jobid} ({job.name}): {status.detail}."
                    " `infocurve doctor --profile slurm` names the cure."
                )
            yield each
        elif status.fate is slurm.Fate.COMPLETED or (status.fate is slurm.Fate.FORGOTTEN and is_done(job)):
            executor.report_job_success(each)
            if not executor.workflow.executor_settings.keep_successful_logs:
                log.unlink(missing_ok=True)
        else:
            if status.fate is slurm.Fate.PREEMPTED:
                slurm.ask("scancel", each.external_jobid)  # a late requeue would run beside the next attempt
                job.attempt -= 1  # it costs no retry
            ending = status.detail or "without its results, and SLURM has forgotten how"
            executor.report_job_error(
                each, msg=f"SLURM job {each.external_jobid} ended {ending}. ", aux_logs=[str(log)]
            )
    first = executor.workflow.executor_settings.init_seconds_before_status_checks
    quiet = active and all(status.fate is slurm.Fate.WAITING for status in statuses.values())
    later = min(executor.next_seconds_between_status_checks + first / 2, 6 * first)
    executor.next_seconds_between_status_checks = later if quiet else first


def is_done(job):
    return all(map(os.path.exists, job.output)) and not why_stale(job)


def without_traceback(record):
    """Snakemake's own writing can meet a full disk too."""
    if "No space left on device" in (text := record.getMessage()) and "Traceback" in text:
        record.msg, record.args = "error: the disk is full. Free some space, and run the same command.", ()
    return True


# It would also fail a job whose input is dated in the future, on a cluster's node too.
DAG.check_output_mtime = no_time

if workflow.is_main_process:
    AUDITOR = Auditor(RESULTS / ".digests.json")
    Job.output_mintime = property(no_time)
    DAG.update_needrun = force_stale_jobs
    logging.raiseExceptions = False
    logger.addFilter(without_traceback)


onstart:
    with plain_errors():
        check_writable(RESULTS)
    # The limit on jobs a second leaves a repeating timer behind for every finished job. Together they took a
    # tenth of the CPU, and no job here starts fast enough to reach the limit.
    del workflow.scheduler.job_rate_limiter  # an error, if it has been renamed
    workflow.scheduler.job_rate_limiter = None
    if workflow.local_exec:
        start_workers()
    elif type(workflow.executor_settings).__module__ == "snakemake_executor_plugin_slurm":
        from snakemake_executor_plugin_slurm import Executor

        Executor.check_active_jobs = check_active_jobs
        requests.measure_models = True
