from typing import TYPE_CHECKING

from infocurve.pipeline.job import job

if TYPE_CHECKING:
    from snakemake.iocontainers import snakemake

with job(snakemake) as spec:
    from infocurve.claims.attrition import attrition_table
    from infocurve.claims.results import Results
    from infocurve.claims.table import claims_table
    from infocurve.logs.parquet import write_table

    results = Results.read(snakemake.input.tables, spec["estimator"])
    write_table(claims_table(results), snakemake.output.claims, spec)
    write_table(attrition_table(results), snakemake.output.attrition, spec)
