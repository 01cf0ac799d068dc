import os
import sys
import time
from contextlib import contextmanager
from pathlib import Path

from infocurve.config.load import load
from infocurve.errors import InputError
from infocurve.pipeline.allocator import KEEP_FREED_MEMORY
from infocurve.pipeline.endings import errors_since
from infocurve.pipeline.plan import Plan
from infocurve.pipeline.requests import Requests
from infocurve.pipeline.specs import FIGURES, Specs

STARTED = time.time()
ROOT = Path(workflow.basedir)
ENVIRONMENT = ROOT / "envs/environment.yaml"


@contextmanager
def plain_errors():
    try:
        yield
    except InputError as error:
        sys.exit(f"error: {error}")


with plain_errors():
    # The cluster profile names its scale in the environment, which --config and --configfile leave alone.
    plan = Plan(load(ROOT / "config", config, os.environ.get("INFOCURVE_DEFAULT_SCALE")))
    specs = Specs(plan, load(ROOT / "config", {"scale": "paper"}), ROOT / "workflow/scripts")

settings = plan.settings
requests = Requests(plan)
RESULTS = plan.results
LOGS = RESULTS / "logs"
CACHING = bool(os.environ.get("SNAKEMAKE_OUTPUT_CACHE"))
GPUS = int(settings.device != "cpu")
os.environ.update({**KEEP_FREED_MEMORY, **os.environ})

if workflow.is_main_process:
    logger.info(f"infocurve: scale {settings.scale}, device {settings.device}, writing to {RESULTS}")


onstart:
    # The limit on jobs a second leaves a repeating timer behind for every finished job. Together they took a
    # tenth of the CPU, and no job here starts fast enough to reach the limit.
    workflow.scheduler.job_rate_limiter = None


onsuccess:
    logger.info(f"infocurve: the results are in {RESULTS}")


onerror:
    for line in errors_since(LOGS, STARTED):
        print(line, file=sys.stderr)


wildcard_constraints:
    experiment=r"[^/]+",
    noise=r"[0-9.e-]+",
    block=r"\d+-\d+",
    group=r"|controls/|experiments/[^/]+/",


def one_per_thread(wildcards, threads):
    """The `cpus` resource, whose total the default profile sets to the processors really there."""
    return threads


def dataset_of(wildcards):
    return plan.dataset(wildcards.experiment)


def block_files(*tables):
    return lambda wildcards: [file for table in tables for file in plan.block_files(wildcards.group, table)]


def shard_folder(path):
    return directory(path) if settings.shards.keep else temp(directory(path))


def aggregated(folder, study):
    """The tables that a figure of this study is drawn from."""
    tables = ["trajectories"] if study == "plane" else ["steps", "runs", "eigenvalues", "entropies"]
    return {
        "experiments": folder / "experiments.parquet",
        **{table: folder / study / f"{table}.parquet" for table in tables},
    }


def figure_inputs(wildcards):
    return aggregated(RESULTS, wildcards.figure.split("_")[0])


def own_figure_inputs(wildcards):
    in_plane = wildcards.figure == "figure" and wildcards.experiment in plan.classifiers
    return aggregated(RESULTS / "experiments" / wildcards.experiment, "plane" if in_plane else "curvature")


def own_figures(wildcards):
    with plain_errors():
        return plan.own_figures()
