from typing import TYPE_CHECKING

from infocurve.pipeline.job import job

if TYPE_CHECKING:
    from snakemake.iocontainers import snakemake

with job(snakemake):
    from infocurve.plotting.style import save
    from infocurve.storage.parquet import read_table
    from infocurve.studies.stopping.drawing import draw_stopping

    save(draw_stopping(read_table(snakemake.input.table).to_pandas()), snakemake.output)
