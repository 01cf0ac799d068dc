from typing import TYPE_CHECKING

from infocurve.pipeline.job import job

if TYPE_CHECKING:
    from snakemake.iocontainers import snakemake

with job(snakemake) as spec:
    from infocurve.report.write import write_report

    write_report(spec["config"], snakemake.input, snakemake.output.html, snakemake.output.markdown)
