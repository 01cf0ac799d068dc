from pathlib import Path
from typing import TYPE_CHECKING

from infocurve.pipeline.job import job

if TYPE_CHECKING:
    from snakemake.iocontainers import snakemake

with job(snakemake) as spec:
    from infocurve.training.classifier_job import train_classifiers

    train_classifiers(
        spec,
        Path(snakemake.input.data),
        dict(snakemake.output.items()),
        snakemake.resources.device,
        snakemake.resources.checkpoint_seconds,
    )
