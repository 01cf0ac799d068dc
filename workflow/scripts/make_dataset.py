from pathlib import Path
from typing import TYPE_CHECKING

from infocurve.pipeline.job import job

if TYPE_CHECKING:
    from snakemake.iocontainers import snakemake

with job(snakemake) as spec:
    from infocurve.importing import resolve

    files = {"files": [*map(Path, snakemake.input)]} if snakemake.input else {}
    resolve(spec["source"])(**spec["args"], **files).save(snakemake.output.data)
