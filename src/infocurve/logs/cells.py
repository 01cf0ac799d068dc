"""What a cell says, however its format stored it, and which cells are one class."""

import re
import unicodedata
import warnings
from collections.abc import Iterable
from decimal import Decimal
from typing import Any

import numpy as np
from numpy.typing import NDArray

from infocurve.errors import InputError
from infocurve.logs.columns import column_name

_NUMBER = re.compile(r"[+-]?(\d{1,60}\.?\d{0,60}|\.\d{1,60})(e[+-]?\d{1,2})?", re.ASCII | re.IGNORECASE)


def as_text(value: Any) -> str:
    text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
    return unicodedata.normalize("NFC", text.strip())


def as_number(text: str) -> int | float | None:
    """An exact integer wherever the text is one.

    >>> [as_number(text) for text in ("1.0", "2.5e1", "0.5", "cat")]
    [1, 25, 0.5, None]
    """
    if not _NUMBER.fullmatch(text):
        return None
    number = Decimal(text)
    return int(number) if number == int(number) else float(number)


def natural_order(text: str) -> list[str | int]:
    """A sort key that puts "run 2" before "run 10"."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d{1,60})", text))]


def warn_of_lookalikes(names: Iterable[str], where: str) -> None:
    """Names that differ only in case, width or a last full stop may be one name, mistyped."""
    first: dict[str, str] = {}
    for name in sorted(names):
        twin = first.setdefault(unicodedata.normalize("NFKC", name).casefold().rstrip(".\0"), name)
        # In character recognition, a and A are two classes.
        if twin != name and len(name) > 1:
            warnings.warn(f"{where}: {twin!r} and {name!r} look alike, but are counted apart.", stacklevel=1)
            return


MAX_CLASSES = 100_000
_DECIMAL_COMMA = re.compile(r"[+-]?\d+,\d+", re.ASCII)
_TRUTH = {"false": 0, "true": 1}
_NOT_FINITE = {"nan", "inf", "-inf"}
_MISSING = {"na", "n/a", "#n/a", "<na>", "none", "null", "-", "?"}


class Classes:
    """Numbers one log's classes as they appear. 1, 1.0, "1" and True are one; other text is itself."""

    def __init__(self, log: str) -> None:
        self._log = log
        self._numbers: dict[int | str, int] = {}
        self._names: list[str] = []
        self._seen: dict[str, dict[Any, int]] = {"y_true": {}, "y_pred": {}, "y_clean": {}}

    def number(self, column: str, value: Any) -> int:
        seen = self._seen[column]
        if value not in seen:
            identity, name = self._identify(column, as_text(value))
            if identity not in self._numbers:
                if len(self._names) == MAX_CLASSES:
                    raise InputError(
                        f"{self._log} has more than {MAX_CLASSES:,} classes, the limit. "
                        f"Does {column} hold identifiers, or a regression target?"
                    )
                self._numbers[identity] = len(self._names)
                self._names.append(name)
            seen[value] = self._numbers[identity]
        return seen[value]

    def in_order(self) -> tuple[list[str], NDArray[np.int64]]:
        """The sorted names, and each number's place among them, once the whole log has been read."""
        self._check()
        order = sorted(self._numbers, key=lambda identity: natural_order(str(identity)))
        numbers = [self._numbers[identity] for identity in order]
        return [self._names[number] for number in numbers], np.argsort(numbers)

    def _identify(self, column: str, text: str) -> tuple[int | str, str]:
        number = as_number(text)
        if isinstance(number, float) or _DECIMAL_COMMA.fullmatch(text):
            raise InputError(
                f"{self._log} has {text} in {column}, which looks like a regression target or a probability. "
                "Classes are integers or names."
            )
        if not text:
            raise InputError(f"{self._log} has an empty cell in {column}. Fill it in or remove its row.")
        if column_name(text) == column:
            raise InputError(f"{self._log} repeats its header among the rows. Remove the repeats.")
        return (_TRUTH.get(text.lower(), text), text) if number is None else (number, str(number))

    def _check(self) -> None:
        if len(self._names) < 2:
            raise InputError(f"{self._log} has one class only, {self._names[0]!r}. The plane needs two.")
        words = sorted(identity for identity in self._numbers if isinstance(identity, str))
        warn_of_lookalikes(words, self._log)
        if len(words) < len(self._names) and all(word.lower() in _NOT_FINITE | _MISSING for word in words):
            for word in words:
                if word.lower() in _NOT_FINITE:
                    raise InputError(f"{self._log} has {word} among its numbered classes. Fix those rows.")
                warnings.warn(f"{self._log}: {word!r} is counted as a class, not as missing.", stacklevel=1)
        if set(self._seen["y_true"].values()).isdisjoint(self._seen["y_pred"].values()):
            warnings.warn(
                f"{self._log}: no predicted class occurs as a label. Are both columns written the same way?",
                stacklevel=1,
            )
