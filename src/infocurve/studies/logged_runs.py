"""The first paper's claims, judged on a user's log of predictions."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from infocurve import InputError
from infocurve.logs.columns import Conventions
from infocurve.plane.coordinates import Estimator, coordinates_of_each, fano_bound
from infocurve.plane.summary import title
from infocurve.plane.trace import Logs, Trace, held_out_runs, trace
from infocurve.studies.aggregates import caveats
from infocurve.studies.own_verdicts import thinned, verdicts_on
from infocurve.studies.plane.labelling import Labelling
from infocurve.studies.plane.trajectories import COLLAPSED_BELOW
from infocurve.studies.results import SYMMETRIC, ClassifierRuns


def judge(
    logs: Logs,
    *,
    columns: Mapping[str, str] | None = None,
    ignore: Sequence[int | str] = (),
    pred_offset: int = 0,
    as_written: bool = False,
    estimator: Estimator = "plugin",
) -> pd.DataFrame:
    """Return the verdicts on the papers' claims for a log of several runs, as in `claims.parquet`.

    A verdict needs five runs, which the log's column `run` tells apart. Each log, held-out split and level of
    noise is a `case` of its own. Without the column `y_clean` or `noise`, the labels are taken to be right. A
    training split shows whether wrong labels are memorised. The arguments are those of `trajectory`.

    | Column | Meaning |
    |---|---|
    | `claim`, `measure`, `case` | The claim's number, one of its statistics, and the runs that it is of |
    | `value`, `low`, `high`, `runs` | The statistic, its 95% interval over the runs, and how many count |
    | `side`, `threshold` | Where the claim puts it |
    | `verdict` | `reproduced`, `not reproduced`, `inconclusive` or `does not apply` |
    | `role` | `required` if it has a say. A claim's weakest such row is `primary`, and is its verdict |
    | `note`, `caveat` | Why a claim doesn't apply or has too few runs, and what was assumed or left out |

    Raises:
        InputError: The log cannot be used, or has no held-out predictions.

    Examples:
        >>> import pandas as pd
        >>> from infocurve import judge
        >>> log = pd.DataFrame({"run": [1, 1, 2, 2] * 20, "y_true": [0, 1] * 40, "y_pred": [0, 1] * 40})
        >>> judge(log).query("claim == 'P6' and role == 'primary'").note.item()
        'A verdict needs 5 runs, and this has 2.'
    """
    conventions = Conventions(columns or {}, ignore, pred_offset, as_written)
    return judge_traces(trace(logs, conventions, estimator, intervals=False), estimator)


def judge_traces(traces: Sequence[Trace], estimator: str, is_noisy: bool = False) -> pd.DataFrame:
    """Return the verdicts on logs that have been traced. `is_noisy` says that some labels are wrong."""
    groups = held_out_runs(traces)
    if not groups:
        raise InputError("the claims are about held-out predictions, and the log has only a training split.")
    training = {_run_of(each): each for each in traces if not each.series.is_held_out}
    return verdicts_on([_as_runs(group, training, estimator, is_noisy) for group in groups])


def _run_of(each: Trace) -> tuple[Any, ...]:
    return tuple(item for item in each.keys.items() if item[0] != "split")


def _as_runs(
    group: Sequence[Trace], training: Mapping[tuple[Any, ...], Trace], estimator: str, is_noisy: bool
) -> ClassifierRuns:
    """Return one setting's traces in the form that an experiment's runs have."""
    log, keys = group[0].log, group[0].keys
    steps, remarks = _common_steps(group)
    fitted = [training.get(_run_of(each)) for each in group]
    seeds = _seeds(group)
    by_run = [
        _points(each, steps, estimator).assign(run=seed, train_error=_training_error(on_training, steps))
        for seed, each, on_training in zip(seeds, group, fitted, strict=True)
    ]
    points = pd.concat(by_run, ignore_index=True)

    on_training = [each for each in fitted if each]
    noise = keys.get("noise", round(float(np.mean([_wrong_share(each) for each in on_training or group])), 3))
    labelling = None
    if not log.has_clean_labels and (is_noisy or noise):
        points["error_clean"] = np.nan
    else:
        cells = [_test_labels(each).assign(run=seed) for seed, each in zip(seeds, group, strict=True)]
        labelling = Labelling(pd.concat(cells), len(log.classes))
        remarks.append("" if log.has_clean_labels else "no y_clean, so the labels are taken to be right")

    recipe: dict[str, Any] = {key: keys[key] for key in ("log", "experiment", "split") if key in keys}
    setting = {
        "experiment": title(recipe) or "the log",
        "family": "the logs" if "log" in keys else "the log",
        "settings": json.dumps(recipe),
        "caveat": caveats(remarks),
        "classes": len(log.classes),
        "test_size": min(each.points[-1]["examples"] for each in group),
        "train_size": min((each.points[-1]["examples"] for each in on_training), default=np.nan),
        "l1": None,
    }
    tables = partial(_tables, group, points)
    kind = keys.get("noise_kind", SYMMETRIC)
    runs = ClassifierRuns(setting, noise, steps, points, tables, estimator, kind, labelling)
    collapsed = runs.final.h_pred < COLLAPSED_BELOW
    return replace(runs, points=points.assign(converged=True, collapsed=points.run.map(collapsed)))


def _common_steps(group: Sequence[Trace]) -> tuple[NDArray, list[str]]:
    """Return the steps at which the runs are compared, and what to say of them."""
    logged = [each.series.steps for each in group]
    every = np.unique(np.concatenate(logged))
    every = every[every >= max(own[0] for own in logged)]
    steps, remarks = thinned(every), []
    if any(own != logged[0] for own in logged):
        remarks.append("the runs log different steps, so each counts as it was last seen")
    if len(steps) < len(every):
        remarks.append(f"judged at {len(steps)} of {len(every):,} logged steps")
    return steps, remarks


def _seeds(group: Sequence[Trace]) -> list[int]:
    """Return a number for each run: its own, if the runs are numbered."""
    names = [each.keys.get("run", "") for each in group]
    numbers = [int(name) for name in names if name.isdecimal() and len(name) < 10]
    return numbers if len(set(numbers)) == len(names) else list(range(len(names)))


def _last_seen(each: Trace, steps: NDArray) -> NDArray[np.intp]:
    """Return the place among a run's own steps of the latest one up to each of these, or else −1."""
    return np.searchsorted(each.series.steps, steps, side="right") - 1


def _true_classes(each: Trace) -> str:
    return "y_clean" if each.log.has_clean_labels else "y_true"


def _points(each: Trace, steps: NDArray, estimator: str) -> pd.DataFrame:
    """Return a run's trajectory at these steps. `point` is each step's number in the log."""
    places, classes = _last_seen(each, steps), len(each.log.classes)
    numbers = [each.series.points[place] for place in places]
    points = pd.DataFrame([each.points[place] for place in places])
    tables = (each.log.table(number, rows=_true_classes(each)) for number in numbers)
    against_clean = pd.DataFrame(coordinates_of_each(tables, classes, estimator))
    return points.assign(
        step=steps,
        point=numbers,
        # As measured: the claims allow for the estimator's bias themselves.
        fano_gap=fano_bound(points.error, classes) - points.h_pred_given_label,
        error_clean=against_clean.error,
        fano_gap_clean=against_clean.fano_gap,
        noise_rate=_wrong_share(each),
    )


def _training_error(each: Trace | None, steps: NDArray) -> NDArray[np.float64]:
    if each is None:
        return np.full(len(steps), np.nan)
    errors = np.array([point["error"] for point in each.points] + [np.nan])
    return errors[_last_seen(each, steps)]


def _test_labels(each: Trace) -> pd.DataFrame:
    """Return the counts of each label against each true class, at a run's last step."""
    log, last = each.log, each.series.points[-1]
    if log.has_clean_labels:
        labels, classes, counts = log.table(last, columns="y_clean")
    else:
        table = log.table(last)
        labels = classes = np.unique(table.rows)
        counts = np.bincount(table.rows, table.counts)[labels]
    return pd.DataFrame({"y_true": labels, "y_clean": classes, "count": counts})


def _wrong_share(each: Trace) -> float:
    return Labelling(_test_labels(each), len(each.log.classes)).rate


def _tables(group: Sequence[Trace], points: pd.DataFrame, column: str) -> NDArray[np.float64]:
    """Return the points' confusion tables, as `ClassifierRuns.tables` does."""
    log = group[0].log
    rows = _true_classes(group[0]) if column == "count_clean" else "y_true"
    tables = np.zeros((len(points), len(log.classes), len(log.classes)))
    for table, number in zip(tables, points.point, strict=True):
        labels, predictions, counts = log.table(number, rows=rows)
        table[labels, predictions] = counts
    return tables
