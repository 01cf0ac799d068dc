"""How a table's columns became features, kept so that new rows can be encoded alike."""

from typing import Literal

from infocurve.settings.base import Config


class Number(Config):
    name: str
    mean: float
    deviation: float
    median: float


class Time(Number):
    """Seconds: of a duration, or from 1970 to a date."""

    holds: Literal["dates", "durations"]


class Category(Config):
    name: str
    values: list[str]  # a feature each


class TableEncoding(Config):
    kind: Literal["table"] = "table"
    columns: list[Number | Time | Category]
    fills_missing: bool
    decimal: str | None
    match_case: bool
