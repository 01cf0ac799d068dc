from typing import TYPE_CHECKING

from infocurve.pipeline.job import job

if TYPE_CHECKING:
    from snakemake.iocontainers import snakemake

with job(snakemake) as spec:
    from infocurve.storage.parquet import write_table
    from infocurve.studies.experiments import describe_experiments

    write_table(describe_experiments(spec, list(snakemake.input)), snakemake.output.experiments, spec)
