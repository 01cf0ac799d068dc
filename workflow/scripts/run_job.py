from typing import TYPE_CHECKING

from infocurve.pipeline.runner import run_script

if TYPE_CHECKING:
    from snakemake.iocontainers import snakemake

run_script(snakemake)
