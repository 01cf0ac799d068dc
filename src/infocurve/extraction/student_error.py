"""A student's mean squared error on all the rows that it did not train on: estimated, or exact."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray

from infocurve.data.golay import orthogonal_array
from infocurve.data.shards import read_shards
from infocurve.data.teacher import Teacher, unpack_bits
from infocurve.devices import choose_device, describe
from infocurve.extraction.student_outputs import Student
from infocurve.extraction.students import StudentRun, student_runs
from infocurve.logs.derived import STEPS
from infocurve.logs.parquet import write_table
from infocurve.logs.tidy import tidy


def array_errors(students: list[Student], teacher: Teacher, rows: NDArray, device: torch.device) -> NDArray:
    """(students, 2): the error against clean and against noisy targets, from the orthogonal array.

    The array estimates the mean over all inputs, from which the training rows' share is taken out. The noise
    is independent of the student there, so it adds its variance.
    """
    array, inputs = orthogonal_array(teacher.bits, teacher.run), 2**teacher.bits
    points = np.concatenate([array, rows])
    shares = np.concatenate([np.full(len(array), inputs / len(array)), -np.ones(len(rows))]) / (
        inputs - len(rows)
    )
    x, y, weights = (
        torch.from_numpy(np.ascontiguousarray(values)).to(device, torch.float32)
        for values in (unpack_bits(points, teacher.bits).T, teacher.targets(points)[0], shares)
    )
    errors = x.new_empty(len(students))
    for error, student in zip(errors, students, strict=True):
        torch.sum(student(x).sub_(y).square_().mul_(weights), dim=0, out=error)
    return np.add.outer(errors.cpu().double().numpy(), [0, teacher.noise_variance])


def exact_errors(
    students: list[Student],
    shards: Iterable[tuple[int, NDArray, NDArray]],
    rows: NDArray,
    device: torch.device,
) -> NDArray:
    """(students, 2): the same two errors, summed over every row of the shards but `rows`."""
    sums, count = torch.zeros(len(students), 2, dtype=torch.float64, device=device), 0
    for start, clean, noisy in shards:
        targets = [torch.tensor(target, device=device) for target in (clean, noisy)]
        seen = torch.from_numpy(rows[(rows >= start) & (rows < start + len(clean))].astype(np.int64) - start)
        seen, residuals = seen.to(device), torch.empty_like(targets[0])
        for totals, student in zip(sums, students, strict=True):
            outputs = student.on_range(start, len(clean))
            for total, target in zip(totals, targets, strict=True):
                total += torch.sub(target, outputs, out=residuals).index_fill_(0, seen, 0).square_().sum()
        count += len(clean) - len(seen)
    return np.asarray(sums.cpu().numpy() / count)


def extract_test_error(spec: Mapping[str, Any], inputs: Mapping[str, Any], output: str, device: str) -> None:
    """Exactly, for the runs that have `shards` among the inputs; with none, from the array, for all."""
    chosen, tables = choose_device(device), []
    shards = inputs.get("shards")
    for member, run in enumerate(student_runs(spec, inputs)):
        if shards and member == len(shards):
            break
        steps, teacher = run.spread_steps(spec["steps"]), run.teacher
        snapshots = [*map(list, zip(*run.tensors_at(steps), strict=True)), _constant_predictor(run)]
        students = [
            Student.from_snapshot(tensors, spec["model"]["sigmoid_layers"], chosen) for tensors in snapshots
        ]
        if shards:
            errors = exact_errors(
                students, read_shards(shards[member], teacher.bits, teacher.run), run.rows, chosen
            )
        else:
            errors = array_errors(students, teacher, run.rows, chosen)
        columns = {name: column[steps] for name, column in run.losses.items()}
        columns |= {"test_mse_clean": errors[:-1, 0], "test_mse": errors[:-1, 1]}
        columns |= {"constant_mse_clean": errors[-1, 0], "constant_mse": errors[-1, 1]}
        method = "exact" if shards else "array"
        tables.append(tidy(STEPS, experiment=spec["experiment"], test_method=method, **columns))
    write_table(pa.concat_tables(tables), output, spec, describe(chosen))


def _constant_predictor(run: StudentRun) -> list[NDArray]:
    """The student that always answers with the mean of its noisy training targets."""
    tensors = [np.zeros_like(tensor[0]) for tensor in run.tensors]
    tensors[-1] += run.teacher.targets(run.rows[: run.fitted])[1].mean()
    return tensors
