"""What a log's cell says, however its format stored it."""

import re
import unicodedata
import warnings
from collections.abc import Iterable
from decimal import Decimal
from typing import Any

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
