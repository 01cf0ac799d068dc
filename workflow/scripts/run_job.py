import os
import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from snakemake.iocontainers import snakemake

sys.path.append(os.environ["INFOCURVE_SOURCE"])

from infocurve.pipeline.workers import run_script

sys.exit(run_script(snakemake))
