"""Signs that a log which reads without error does not mean what it seems to."""

import warnings
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from itertools import pairwise
from statistics import median_low

import numpy as np
from numpy.typing import NDArray

from infocurve.logs.cells import as_class
from infocurve.logs.counts import PAIRS, Table
from infocurve.logs.predictions import Log, Series, Visit, Visits

SIGMAS = 4  # chance goes this far once in 30,000 tries
FEWEST = 5  # examples in a cell that is taken as evidence
POOR = 0.25  # a run that once errs less than this has most of its classes coded alike
MOST_WARNINGS = 3
_PADDING_NUMBERS = (99, 255, 999, 9999, 65535)
_PADDING_NAMES = {"pad", "[pad]", "<pad>", "padding", "ignore", "unlabeled", "unlabelled"}


@dataclass(frozen=True)
class Doubt:
    message: str
    steps: Collection[int | float]  # those that no verdict should rest on


def doubts(log: Log, name: str) -> list[Doubt | None]:
    """What is amiss with each series, if anything. The first few doubts are given as warnings too."""
    examples, wrong = log.tallies[PAIRS[0]].totals()
    errors, whole = wrong / examples, log.table(None)
    unmatched, padding = all(map(len, _unmatched(whole))), _padding(log.classes, whole)
    clean_coding = None
    if log.has_clean_labels:
        noise = log.table(None, columns="y_clean")
        clean_coding = _coding(log.classes, noise, [noise], "y_clean")
    found: list[Doubt | None] = []
    for series, visits in zip(log.series, _visits_by_series(log), strict=True):
        points = series.points
        grave = next((log.pooled[point] for point in points if point in log.pooled), None)
        if not grave and (unmatched or errors[points].min() > POOR):
            some = [*points[:: -max(1, len(points) // 4)], points[errors[points].argmin()]]
            grave = _coding(log.classes, whole, list(map(log.table, dict.fromkeys(some))), "y_pred")
        grave = grave or _repeated(series, visits) or _interleaved(series, visits, errors, examples)
        if grave := grave or clean_coding:
            found.append(Doubt(grave, set(series.steps)))
        else:
            found.append(_uneven(series, examples[points].tolist()) or padding)
    _warn(log, found, name)
    return found


def _warn(log: Log, found: list[Doubt | None], name: str) -> None:
    doubted: dict[str, list[Series]] = {}
    for series, doubt in zip(log.series, found, strict=True):
        if doubt:
            doubted.setdefault(doubt.message, []).append(series)
    for message, (first, *others) in list(doubted.items())[:MOST_WARNINGS]:
        where = "".join(f", {key} {value}" for key, value in first.keys.items())
        where += f" and {len(others)} more" * bool(others)
        warnings.warn(f"{name}{where * (len(others) + 1 < len(log.series))}: {message}", stacklevel=1)
    if rest := sum(map(len, list(doubted.values())[MOST_WARNINGS:])):
        warnings.warn(f"{name}: {rest} more runs are in doubt.", stacklevel=1)


def _padding(names: list[str], whole: Table) -> Doubt | None:
    """A label that stands apart from the others, and that no other label's example is taken for."""
    classes = list(map(as_class, names))
    numbers = sorted(each for each in classes if isinstance(each, int))
    suspects: list[int | str] = [name for name in names if name.lower() in _PADDING_NAMES]
    if len(numbers) > 2 and numbers[0] < 0 <= numbers[1]:
        suspects.append(numbers[0])
    if len(numbers) > 2 and numbers[-1] in _PADDING_NUMBERS and numbers[-1] > numbers[-2] * 1.2:
        suspects.append(numbers[-1])
    wrong = whole.rows != whole.columns
    for suspect in suspects:
        labelled, predicted = (side == classes.index(suspect) for side in (whole.rows, whole.columns))
        # Predictions may be padded too. Then padding is the one class that is never confused.
        faultless = not (wrong & (labelled | predicted)).any() and whole.counts[wrong].sum() > SIGMAS * FEWEST
        if whole.counts[labelled].sum() >= FEWEST and (faultless or not predicted.any()):
            cure = f"If it marks padding, give --ignore-label={suspect}."
            return Doubt(f"the label {suspect} is counted as a class. {cure}", steps=())
    return None


def _coding(names: list[str], whole: Table, tables: list[Table], column: str) -> str | None:
    """Whether `column` writes the classes otherwise than the labels do, going by some of a run's tables."""
    verb, noun = ("predicted", "predicted class") if column == "y_pred" else (f"in {column}", "clean label")
    unanswered, strangers = _unmatched(whole)
    signs = " and ".join(
        [f"class {names[each]} is never {verb}" for each in unanswered[-1:]]
        + [f"class {names[each]} is never a label" for each in strangers[:1]]
    )
    if signs and (offset := _offset(names, whole, tables)):
        cure = f" Then give --pred-offset={offset}." if column == "y_pred" else ""
        return (
            f"{signs}. Is {column} numbered {abs(offset)} {'below' if offset > 0 else 'above'} y_true?{cure}"
        )
    question = f"Are y_true and {column} written the same way?"
    if np.isin(whole.columns, strangers).all():
        return f"no {noun} occurs as a label. {question}"
    if (
        len(unanswered)
        and len(strangers)
        and any(_is_renamed(table, unanswered, strangers) for table in tables)
    ):
        return f"{signs}. {question}"
    best = max(_share(table, table.rows == table.columns) for table in tables)
    for table in tables:
        moved, right = _moved(table), table.rows == table.columns
        stayed = right & np.isin(table.rows, table.rows[moved])
        beyond_chance = _outnumbers(table.counts[moved].sum(), 3 * table.counts[stayed].sum())
        if moved.sum() > 1 and beyond_chance and _share(table, moved | (right & ~stayed)) > best + POOR:
            cell = np.flatnonzero(moved)[table.counts[moved].argmax()]
            return (
                f"the label {names[table.rows[cell]]} is mostly {names[table.columns[cell]]} in {column}, "
                f"one of {moved.sum()} classes so steadily mistaken. Are both numbered in the same order?"
            )
    return None


def _unmatched(table: Table) -> tuple[NDArray, NDArray]:
    """The classes that occur only as labels, and those that never do."""
    return np.setdiff1d(table.rows, table.columns), np.setdiff1d(table.columns, table.rows)


def _is_renamed(table: Table, unanswered: NDArray, strangers: NDArray) -> bool:
    """Any small test set lacks some rare classes. These are common, or stand for each other."""
    sides = np.isin(table.rows, unanswered), np.isin(table.columns, strangers)
    least = max(table.counts.sum() / 10, FEWEST * len(strangers))
    common = len(unanswered) == len(strangers) and all(table.counts[cells].sum() > least for cells in sides)
    return common or bool((_moved(table) & sides[0] & sides[1]).any())


def _offset(names: list[str], whole: Table, tables: list[Table]) -> int:
    """What to add to the predictions so that they span the labels, if it does better than adding nothing."""
    classes = list(map(as_class, names))
    if not all(isinstance(each, int) and abs(each) < 2**62 for each in classes):
        return 0
    values = np.array(classes)
    labels, predictions = np.unique(values[whole.rows]), np.unique(values[whole.columns])
    for offset in {labels[0] - predictions[0], labels[-1] - predictions[-1]} - {0}:
        shifted, plain = (
            max(t.counts[values[t.rows] == values[t.columns] + add].sum() for t in tables)
            for add in (offset, 0)
        )
        if np.array_equal(predictions + offset, labels) and not _outnumbers(plain, 2 * shifted):
            return int(offset)
        if abs(offset) == 1 and _outnumbers(shifted, 2 * plain):
            return int(offset)
    return 0


def _moved(table: Table) -> NDArray[np.bool_]:
    """The cells off the diagonal that hold most of their row and most of their column."""
    margins = [np.bincount(side, table.counts)[side] for side in (table.rows, table.columns)]
    return (
        (table.rows != table.columns) & (table.counts >= FEWEST) & (2 * table.counts > np.maximum(*margins))
    )


def _share(table: Table, cells: NDArray) -> float:
    return float(table.counts[cells].sum() / table.counts.sum())


def _outnumbers(many: int, few: int) -> bool:
    return bool(many - few > SIGMAS * (many + few) ** 0.5)


def _visits_by_series(log: Log) -> list[list[Visit]]:
    """Each series' visits. One that only another series' rows interrupt is one visit."""
    owner = {point: index for index, series in enumerate(log.series) for point in series.points}
    found: list[list[Visit]] = [[] for _ in log.series]
    for visit in log.visits:
        own = found[owner[visit.point]]
        if own and (own[-1].point, own[-1].file) == (visit.point, visit.file):
            last = own.pop()
            labels, wrong = (
                np.concatenate(both)[: Visits.KEPT_ROWS]
                for both in [(last.labels, visit.labels), (last.wrong, visit.wrong)]
            )
            own.append(Visit(visit.point, visit.file, last.rows + visit.rows, labels, wrong))
        else:
            own.append(visit)
    return found


def _repeated(series: Series, visits: list[Visit]) -> str | None:
    """Most steps were evaluated twice, so that no step's size stands out."""
    if len(visits) <= len(series.points):
        return None
    at: dict[int, list[Visit]] = {}
    for visit in visits:
        at.setdefault(visit.point, []).append(visit)
    again = {
        step: at[point]
        for step, point in zip(series.steps, series.points, strict=True)
        if len(at[point]) > 1 and {visit.rows for visit in at[point]} == {max(at[point][0].rows, 2 * FEWEST)}
    }
    if 2 * len(again) < len(series.points) or all(map(_may_be_shards, again.values())):
        return None
    step, first = next(iter(again.items()))
    return (
        f"step {step} is logged {'twice' if len(first) == 2 else f'{len(first)} times'}, and the rows are "
        "pooled. If the log holds several trainings, tell them apart with --run-column."
    )


def _may_be_shards(visits: list[Visit]) -> bool:
    """The parts of one evaluation have other examples, and much the same error."""
    first, second, *_ = visits
    labels = first.labels.tolist()
    # Parts of a sorted or alternating test set start alike, and those of a sorted one err differently.
    patterned = any(labels[n:] == labels[:-n] for n in range(1, len(labels) // 2 + 1))
    if all(visit.labels.tolist() == labels for visit in visits):
        return patterned and first.file != second.file
    return patterned or abs(first.wrong.mean() - second.wrong.mean()) < SIGMAS * (0.5 / len(labels)) ** 0.5


def _interleaved(series: Series, visits: list[Visit], errors: NDArray, examples: NDArray) -> str | None:
    """The steps start again once, at other numbers, and the error jumps between the two passes."""
    if len(visits) != len(series.points):
        return None
    step_of = dict(zip(series.points, series.steps, strict=True))
    steps = [step_of[visit.point] for visit in visits]
    if len(turns := [i for i, (a, b) in enumerate(pairwise(steps), 1) if b < a]) != 1:
        return None
    second = {visit.point for visit in visits[turns[0] :]}
    for before, point, after in zip(series.points, series.points[1:], series.points[2:], strict=False):
        if (before in second) == (after in second) != (point in second):
            jump = errors[point] - max(errors[before], errors[after])
            if jump > SIGMAS * (0.5 / examples[point]) ** 0.5:
                return (
                    f"the steps go back from {steps[turns[0] - 1]} to {steps[turns[0]]}, and the errors "
                    "don't agree. If the log holds two trainings, tell them apart with --run-column."
                )
    return None


def _uneven(series: Series, sizes: list[int]) -> Doubt | None:
    """A test set has one size. A step with another was logged twice, or cut short."""
    ((usual, times),) = Counter(sizes).most_common(1)
    if times == len(sizes):
        return None
    steady = 2 * times >= len(sizes)
    if not series.is_held_out:
        # A training split may be logged a batch at a time, and the last batch of an epoch is smaller.
        odd = [steady and size > usual and size % usual == 0 for size in sizes]
    elif steady:
        odd = [abs(size - usual) > (0 if times > 1 else usual / 10) for size in sizes]
    else:
        # Masked tokens vary in number, and a stream's test set grows.
        usual = median_low(sizes)
        odd = [not 0.6 < size / usual < 1.75 and sizes != sorted(set(sizes)) for size in sizes]
    if not any(odd):
        return None
    first = odd.index(True)
    cause = "logged twice, or by two trainings" if sizes[first] > usual else "cut short"
    doubted = {step for step, is_odd in zip(series.steps, odd, strict=True) if is_odd}
    if usual == 2 * sizes[first]:
        cause, doubted = f"{cause}, or were the others logged twice", set(series.steps)
    others = f" ({sum(odd)} steps differ)" if sum(odd) > 1 else ""
    return Doubt(
        f"step {series.steps[first]} has {sizes[first]:,} examples where step "
        f"{series.steps[sizes.index(usual)]} has {usual:,}{others}. Was it {cause}? "
        "Keep one whole evaluation for each step and run.",
        doubted,
    )
