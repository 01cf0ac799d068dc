from typing import TYPE_CHECKING

from infocurve.pipeline.job import job

if TYPE_CHECKING:
    from snakemake.iocontainers import snakemake

with job(snakemake) as spec:
    from infocurve.studies.plane.eigenvalues import extract_curvature

    extract_curvature(
        spec, dict(snakemake.input.items()), snakemake.output.eigenvalues, snakemake.resources.device
    )
