from typing import TYPE_CHECKING

from infocurve.pipeline.job import job

if TYPE_CHECKING:
    from snakemake.iocontainers import snakemake

with job(snakemake) as spec:
    from infocurve.storage.atomic import atomic
    from infocurve.storage.parquet import write_table
    from infocurve.studies.results import Results
    from infocurve.studies.stopping.comparison import stopping_table, with_plane

    results = Results.read(snakemake.input.tables)
    table = stopping_table(results)
    write_table(table, snakemake.output.table, spec)
    write_table(with_plane(table, results), snakemake.output.drawn, spec)
    with atomic(snakemake.output.csv) as scratch:
        table.to_csv(scratch, index=False)
