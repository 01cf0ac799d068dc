from typing import TYPE_CHECKING

from infocurve.pipeline.job import job

if TYPE_CHECKING:
    from snakemake.iocontainers import snakemake

with job(snakemake) as spec:
    from infocurve.storage.parquet import write_table
    from infocurve.studies.judging import attrition_table, claims_table
    from infocurve.studies.results import Results

    results = Results.read(snakemake.input.tables, spec["estimator"])
    write_table(claims_table(results), snakemake.output.claims, spec)
    write_table(attrition_table(results), snakemake.output.attrition, spec)
