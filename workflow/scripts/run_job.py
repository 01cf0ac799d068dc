from typing import TYPE_CHECKING

from infocurve.pipeline.workers import run_script

if TYPE_CHECKING:
    from snakemake.iocontainers import snakemake

raise SystemExit(run_script(snakemake))
