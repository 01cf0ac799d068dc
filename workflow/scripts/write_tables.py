from pathlib import Path
from typing import TYPE_CHECKING

from infocurve.pipeline.job import job

if TYPE_CHECKING:
    from snakemake.iocontainers import snakemake

with job(snakemake) as spec:
    from infocurve.studies.aggregates import Aggregates
    from infocurve.studies.plane.tables import write_tables

    write_tables(
        Aggregates.read(dict(snakemake.input.items()), spec["alpha"]),
        Path(snakemake.output.tables[0]).parent,
        spec,
    )
