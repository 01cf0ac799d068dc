"""Eigenvalues and both entropies along a block of students' runs, solved for all runs at once."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray

from infocurve.curvature.entropy import model_entropy, submanifold_entropy
from infocurve.curvature.stacked import stacked_fisher_values, stacked_spectra
from infocurve.data.teacher import unpack_bits
from infocurve.devices import choose_device, describe
from infocurve.extraction.students import StudentRun, student_runs
from infocurve.logs.derived import ENTROPIES
from infocurve.logs.eigenvalues import EIGENVALUES
from infocurve.logs.parquet import write_table
from infocurve.logs.tidy import tidy

log = logging.getLogger(__name__)
SWITCH_WINDOW = (-50, 200)  # steps around the switch in which every snapshot is measured


@dataclass(frozen=True)
class Points:
    """The snapshots to measure in one run, and its loss at each."""

    run: int
    variance: float
    steps: list[int]
    weights: NDArray  # (steps, parameters)
    inputs: NDArray  # (examples, bits)
    targets: NDArray  # (steps, examples)


def extract_curvature(
    spec: Mapping[str, Any], inputs: Mapping[str, str], outputs: Mapping[str, str], device: str
) -> None:
    chosen, settings = choose_device(device), spec["curvature"]
    runs = [_points(run, spec) for run in student_runs(spec, inputs)]
    network = [spec["data"]["bits"], *spec["model"]["hidden"], 1], spec["model"]["sigmoid_layers"]
    x = torch.from_numpy(np.stack([run.inputs for run in runs])).to(chosen, torch.float32)
    variances = np.array([run.variance for run in runs])
    # The negative log-likelihood is N/2σ² times the mean squared error, and so are its eigenvalues.
    scale = x.shape[1] / (2 * variances) if settings["scale"] == "log_likelihood" else np.ones(len(runs))
    options = {name: settings[name] for name in ("k", "matrix", "order")}
    above = torch.from_numpy(settings["threshold"] / scale)

    eigenvalues, entropies, solution = [], [], None
    for turn in range(max(len(run.steps) for run in runs)):
        # A run with fewer points stays at its last, where the warm start makes it nearly free.
        at = [min(turn, len(run.steps) - 1) for run in runs]
        weights = torch.from_numpy(np.stack([run.weights[i] for run, i in zip(runs, at, strict=True)])).to(
            chosen
        )
        targets = torch.from_numpy(np.stack([run.targets[i] for run, i in zip(runs, at, strict=True)])).to(
            chosen
        )
        solution = stacked_spectra(weights, x, targets, *network, **options, above=above, start=solution)
        values, residuals, fisher = (
            part.cpu().double().numpy() * scale[:, None]
            for part in (solution.values, solution.residuals, stacked_fisher_values(weights, x, *network))
        )
        keys = {"noise": variances, "run": np.array([run.run for run in runs])}
        keys["step"] = np.array([run.steps[i] for run, i in zip(runs, at, strict=True)])
        due = np.array([turn < len(run.steps) for run in runs])
        for run in keys["run"][due & ~solution.converged.cpu().numpy()]:
            log.warning("Run %d of %s has eigenvalues that did not converge.", run, spec["experiment"])

        entropy = submanifold_entropy(values, settings["threshold"])
        measures = {
            "above_threshold": (values > settings["threshold"]).sum(axis=1),
            "submanifold_entropy": entropy,
            "submanifold_volume": np.exp(entropy),
            "model_entropy": model_entropy(fisher, settings["delta"]),
        }
        entropies.append(tidy(ENTROPIES, experiment=spec["experiment"], **keys, **measures).filter(due))
        rank = np.arange(1, values.shape[1] + 1)
        by_run = {name: column[:, None] for name, column in (keys | {"submanifold_entropy": entropy}).items()}
        table = tidy(
            EIGENVALUES, experiment=spec["experiment"], **by_run, rank=rank, value=values, residual=residuals
        )
        eigenvalues.append(
            table.filter((due[:, None] & (np.isfinite(values) | (rank <= settings["k"]))).ravel())
        )

    for name, tables in {"eigenvalues": eigenvalues, "entropies": entropies}.items():
        table = pa.concat_tables(tables).sort_by([("run", "ascending"), ("step", "ascending")])
        write_table(table, outputs[name], spec, describe(chosen))


def _points(run: StudentRun, spec: Mapping[str, Any]) -> Points:
    steps, switched = run.spread_steps(spec["curvature"]["steps"]), run.losses["switched"]
    if switched.any():
        offsets = run.steps - switched.argmax()
        steps = sorted({*steps, *run.steps[(offsets >= SWITCH_WINDOW[0]) & (offsets <= SWITCH_WINDOW[1])]})
    switch, rows = spec["training"]["switch"], run.rows[: run.fitted]
    is_noisy = switched[steps] & (switch["to"] == "noisy") if switch else np.ones(len(steps), dtype=bool)
    clean, noisy = run.teacher.targets(rows)
    return Points(
        run.teacher.run,
        run.teacher.noise_variance,
        steps,
        np.concatenate(run.tensors_at(steps), axis=1),
        unpack_bits(rows, run.teacher.bits),
        np.where(is_noisy[:, None], noisy, clean),
    )
