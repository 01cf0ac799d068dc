"""One line of what `infocurve doctor` prints."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Check:
    """A finding about one subject, with the cure if it is a fault."""

    outcome: Literal["ok", "note", "FAIL"]
    subject: str
    text: str
