"""Follow the top eigenvalues through a user's training loop, into a log like the pipeline's."""

import math
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from torch import nn

from infocurve.curvature.entropy import submanifold_entropy
from infocurve.curvature.mean_loss import LossFunction
from infocurve.curvature.model_spectrum import Spectrum, spectrum
from infocurve.errors import InputError
from infocurve.storage.parquet import read_table, write_table
from infocurve.storage.schemas import EIGENVALUES


class Tracker:
    """Logs the top `k` eigenvalues, any others above `threshold`, and the entropy of their sub-manifold.

    With `threshold=None` it finds only the top `k`, and no entropy. Further options go to `spectrum`.
    An existing log is continued: each `record` replaces this run's rows from its step on.
    """

    def __init__(
        self,
        path: str | Path,
        model: nn.Module,
        loss_fn: LossFunction,
        data: Any,
        k: int = 5,
        *,
        threshold: float | None = 1.0,
        experiment: str = "model",
        noise: float = 0.0,
        run: int = 0,
        **options: Any,
    ) -> None:
        if threshold is not None and not threshold > 0:
            raise InputError(f"threshold must be positive or None, not {threshold}.")
        if taken := sorted(options.keys() & {"above", "start"}):
            raise InputError(f"the tracker sets {taken[0]} itself, from its threshold and its last step.")
        self.path = Path(path)
        self._problem = (model, loss_fn, data, k)
        self._threshold, self._options = threshold, options
        self._keys = {"experiment": experiment, "noise": noise, "run": run}
        self._last: Spectrum | None = None
        # A wrong name or a foreign file should stop the script now, not after the first epoch.
        for name, value in self._keys.items():
            if self._rows([self._keys])[name].is_null(nan_is_null=True)[0].as_py():
                raise InputError(f"{name} must have a value, not {value}.")
        self._logged()

    def record(self, step: int) -> Spectrum:
        """Measure the model as it is now, starting from the last answer, and write the log."""
        found = self._last = spectrum(
            *self._problem, above=self._threshold, start=self._last, **self._options
        )
        values, entropy = found.values.tolist(), math.nan
        if self._threshold is not None and found.converged:
            entropy = submanifold_entropy(values, self._threshold).item()
        shared = {**self._keys, "step": step, "submanifold_entropy": entropy}
        rows = [
            {**shared, "rank": rank, "value": value, "residual": residual}
            for rank, (value, residual) in enumerate(zip(values, found.residuals.tolist(), strict=True), 1)
        ]
        superseded = pc.field("step") >= step
        for name, value in self._keys.items():
            superseded &= pc.field(name) == value
        # The log is small, and a file replaced whole is readable whenever the process dies.
        log = pa.concat_tables([self._logged().filter(~superseded), self._rows(rows)]).combine_chunks()
        settings = {"matrix": self._options.get("matrix", "hessian"), "threshold": self._threshold}
        write_table(log, self.path, settings, str(found.values.device))
        return found

    def _logged(self) -> pa.Table:
        if not self.path.exists():
            return EIGENVALUES.empty_table()
        if not (log := read_table(self.path)).schema.equals(EIGENVALUES):
            raise InputError(f"{self.path} exists and is not a tracker's log. Choose another path.")
        return log

    @staticmethod
    def _rows(rows: list[dict[str, Any]]) -> pa.Table:
        try:
            return pa.Table.from_pylist(rows, EIGENVALUES)
        except (pa.ArrowException, OverflowError) as error:
            message = f"experiment must be text, noise a number, and run and step whole numbers ({error})."
            raise InputError(message) from error
