from typing import TYPE_CHECKING

from infocurve.pipeline.job import job

if TYPE_CHECKING:
    from snakemake.iocontainers import snakemake

with job(snakemake) as spec:
    from infocurve.importing import resolve
    from infocurve.plotting.style import save
    from infocurve.storage.parquet import write_table
    from infocurve.studies.aggregates import Aggregates

    table = resolve(spec["table"])(Aggregates.read(dict(snakemake.input.items()), spec["alpha"]))
    write_table(table, snakemake.output.table, spec)
    save(resolve(spec["draw"])(table), [snakemake.output.png, snakemake.output.pdf])
