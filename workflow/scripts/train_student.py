from typing import TYPE_CHECKING

from infocurve.pipeline.job import job

if TYPE_CHECKING:
    from snakemake.iocontainers import snakemake

with job(snakemake) as spec:
    from infocurve.training.student_job import train_students

    train_students(
        spec,
        dict(snakemake.output.items()),
        snakemake.resources.device,
        snakemake.resources.checkpoint_seconds,
    )
