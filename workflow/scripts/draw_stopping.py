from typing import TYPE_CHECKING

from infocurve.pipeline.job import job

if TYPE_CHECKING:
    from snakemake.iocontainers import snakemake

with job(snakemake):
    from infocurve.figures.stopping import draw_stopping
    from infocurve.figures.style import save
    from infocurve.logs.parquet import read_table

    save(draw_stopping(read_table(snakemake.input.table).to_pandas()), snakemake.output)
