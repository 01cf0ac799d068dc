"""A log's points: its combinations of run, split and step."""

import re
from dataclasses import dataclass
from typing import Any

from infocurve.errors import InputError
from infocurve.logs.cells import as_number, as_text, natural_order, warn_of_lookalikes

MAX_POINTS = 250_000
SERIES_KEYS = ("experiment", "noise", "run", "split")
_THOUSANDS = re.compile(r"[1-9]\d{0,2}\.\d\d0")


@dataclass(frozen=True)
class Series:
    """One run on one split."""

    keys: dict[str, Any]
    steps: list[int | float]  # increasing
    points: list[int]  # each step's number in the log


class Points:
    """Numbers one log's points as they appear."""

    def __init__(self, log: str, roles: list[str]) -> None:
        self.keys = [key for key in (*SERIES_KEYS, "step") if key in roles]
        self._log = log
        self._numbers: dict[tuple[Any, ...], int] = {}
        self._seen: dict[tuple[Any, ...], int] = {}

    def number(self, written: tuple[Any, ...]) -> int:
        if written not in self._seen:
            point = tuple(map(self._parse, self.keys, written))
            self._seen[written] = self._numbers.setdefault(point, len(self._numbers))
            if len(self._numbers) > MAX_POINTS:
                raise InputError(
                    f"{self._log} has more than {MAX_POINTS:,} combinations of {', '.join(self.keys)}, the "
                    "limit. All the examples of one evaluation must share their step."
                )
        return self._seen[written]

    def series(self) -> list[Series]:
        """The points by run and split, sorted, once the whole log has been read."""
        self._check()
        keys = [key for key in self.keys if key != "step"]
        steps: dict[tuple[Any, ...], dict[Any, int]] = {}
        for point, number in self._numbers.items():
            steps.setdefault(point[: len(keys)], {})[point[-1] if "step" in self.keys else 0] = number
        series = []
        for values in sorted(
            steps, key=lambda row: [natural_order(v) if isinstance(v, str) else v for v in row]
        ):
            ordered = dict(sorted(steps[values].items()))
            series.append(Series(dict(zip(keys, values, strict=True)), list(ordered), list(ordered.values())))
        return series

    def _check(self) -> None:
        for key, column in zip(self.keys, zip(*self._seen, strict=True), strict=True):
            texts = set(map(as_text, column))
            warn_of_lookalikes(texts, self._log)
            # No program writes both 50 and 1.200 for fractions; a German spreadsheet does for thousands.
            if (
                key == "step"
                and any(map(str.isdigit, texts))
                and (odd := set(filter(_THOUSANDS.fullmatch, texts)))
            ):
                raise InputError(
                    f"{self._log} has {min(odd)} as a step. Leave out the separator of thousands."
                )

    def _parse(self, key: str, value: Any) -> Any:
        text = as_text(value)
        if not text:
            raise InputError(f"{self._log} has an empty cell in {key}. Fill it in or remove its row.")
        if key not in ("step", "noise"):
            return text
        number = as_number(text)
        if number is None or abs(number) >= 2**63:
            raise InputError(
                f"{self._log} has {text[:40]!r} as a {key}. Write a plain number, like 1200 or 0.5."
            )
        return float(number) if key == "noise" else number
