"""The stamp that an answer bears, which says what audit asked for it."""

import hashlib
import json
import re
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

# A spreadsheet rewrites no word that has only letters.
_AS_LETTERS = str.maketrans("0123456789", "ghijklmnop")
_STAMP = re.compile(r"([a-p]{10})-([a-p]{6})(?:-([a-pz]+))?")
WITNESSES = 8  # the examples whose texts or pictures stand for all
_ABSENT = "zz"


class Stamp(NamedTuple):
    """Digests of what a person was shown. No model enters them, so they outlast a retraining."""

    labelling: str  # of the ids and their labels
    naming: str  # of the classes' names
    contents: str = ""  # of a few examples' texts or pictures, if the audit had any

    def __str__(self) -> str:
        return "-".join(part for part in self if part)

    @classmethod
    def parse(cls, text: str) -> Self | None:
        """Return the stamp that a cell holds, or None.

        >>> Stamp.parse("abcdefghij-abcdef").naming, Stamp.parse("second round")
        ('abcdef', None)
        """
        match = _STAMP.fullmatch(text.lower())
        return cls(*match.groups("")) if match else None


def letters(content: bytes, length: int) -> str:
    """Return a digest that is written in letters."""
    return hashlib.sha256(content).hexdigest()[:length].translate(_AS_LETTERS)


def labelling_of(keys: NDArray[np.uint64], labels: NDArray) -> str:
    """Return a digest of the examples' labels, whatever the classes' names and their order."""
    groups = pd.factorize(labels)[0]
    return letters(keys.astype("<u8").tobytes() + groups.astype("<i4").tobytes(), 10)


def naming_of(names: Sequence[str]) -> str:
    """Return a digest of the classes' names."""
    return letters(json.dumps(list(names)).encode(), 6)


def contents_of(witnesses: Sequence[bytes]) -> str:
    """Return two letters for the content of each witness, or nothing if none has any."""
    if not any(witnesses):
        return ""
    return "".join(letters(content, 2) if content else _ABSENT for content in witnesses)


def contents_differ(one: str, other: str) -> bool:
    """Return whether two audits showed other examples. Some of the same ones may have been edited.

    >>> contents_differ("aabbccdd", "aabbkkll"), contents_differ("aabb", "ccdd"), contents_differ("aabb", "")
    (False, True, False)
    """
    pairs = zip(re.findall("..", one), re.findall("..", other), strict=False)
    agree = [first == second for first, second in pairs if _ABSENT not in (first, second)]
    return sum(agree) < len(agree) / 4
