from pathlib import Path
from typing import TYPE_CHECKING

from infocurve.pipeline.job import job

if TYPE_CHECKING:
    from snakemake.iocontainers import snakemake

with job(snakemake) as spec:
    from infocurve.data.download import download

    download(spec["name"], Path(snakemake.output.folder))
