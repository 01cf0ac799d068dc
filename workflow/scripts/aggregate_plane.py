from typing import TYPE_CHECKING

from infocurve.pipeline.job import job

if TYPE_CHECKING:
    from snakemake.iocontainers import snakemake

with job(snakemake) as spec:
    from infocurve.studies.plane.trajectories import aggregate_plane

    aggregate_plane(spec, dict(snakemake.input.items()), dict(snakemake.output.items()))
