from typing import TYPE_CHECKING

from infocurve.pipeline.job import job

if TYPE_CHECKING:
    from snakemake.iocontainers import snakemake

with job(snakemake) as spec:
    from infocurve.studies.curvature.errors import extract_test_error

    extract_test_error(
        spec, dict(snakemake.input.items()), snakemake.output.steps, snakemake.resources.device
    )
