"""`python -m benchmarks [MODULE…]`: run the comparisons, and update results/benchmarks.parquet."""

import os
import sys
from importlib import import_module
from pathlib import Path

MODULES = ["ensemble", "tracking", "lenet_spectrum", "exact_error", "plane", "lenet_epoch"]
TABLE = Path("results/benchmarks.parquet")


def main() -> None:
    # Before any numerical library is imported: they read these once.
    os.environ.update(dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1"))
    import pandas as pd

    from benchmarks.harness import measure
    from infocurve.logs.parquet import write_table

    for module in sys.argv[1:] or MODULES:
        for case in import_module(f"benchmarks.{module}").cases():
            rows = pd.DataFrame(measure(case))
            print(rows.to_string(index=False, float_format="{:.3g}".format), flush=True)
            others = [pd.read_parquet(TABLE).query("case != @case.name")] if TABLE.exists() else []
            write_table(pd.concat([*others, rows]), TABLE)


main()
