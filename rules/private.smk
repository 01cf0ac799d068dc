# Snakemake reruns a job by its files' times and by its own notes in .snakemake/, and has no public way to decide
# otherwise. This file holds all that the workflow touches of its private parts, and
# tests/workflow/test_reruns.py fails if they change.
import json
from collections import Counter

from snakemake.dag import DAG
from snakemake.jobs import Job

from infocurve.pipeline.freshness import Auditor
from infocurve.pipeline.runner import files_of


async def no_time(job):
    return None


async def force_stale_jobs(dag, *arguments, original=DAG.update_needrun, **options):
    DAG.update_needrun = original
    auditor, reasons = Auditor(RESULTS / ".digests.json"), Counter()
    with plain_errors():
        for job in dag.jobs:
            if "order" in job.rule.params.keys() and job.rule.name != "download":
                order = json.loads(job.params.order)
                files = (files_of(by_name(each)).all for each in (job.input, job.output))
                if why := auditor.why_stale(order["settings"], order["code"], *files):
                    dag.forcefiles.update(job.output)
                    reasons[job.rule.name, why] += 1
    auditor.save()
    for (name, why), count in sorted(reasons.items()):
        logger.info(f"infocurve: the results of {count} {name} job{'s' * (count > 1)} are stale: {why}")
    await original(dag, *arguments, **options)


if workflow.is_main_process:
    Job.output_mintime = property(no_time)
    DAG.update_needrun = force_stale_jobs


onstart:
    # The limit on jobs a second leaves a repeating timer behind for every finished job. Together they took a
    # tenth of the CPU, and no job here starts fast enough to reach the limit.
    del workflow.scheduler.job_rate_limiter  # an error, if it has been renamed
    workflow.scheduler.job_rate_limiter = None
    if workflow.local_exec:
        start_workers()
