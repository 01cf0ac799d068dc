from typing import TYPE_CHECKING

from infocurve.pipeline.job import job

if TYPE_CHECKING:
    from snakemake.iocontainers import snakemake

with job(snakemake) as spec:
    from infocurve.studies.curvature.runs import aggregate_curvature

    aggregate_curvature(spec, dict(snakemake.input.items()), dict(snakemake.output.items()))
