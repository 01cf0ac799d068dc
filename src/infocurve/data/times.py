"""A table's dates and durations as numbers, whatever unit or spelling holds them."""

import re

import pandas as pd

_EPOCH = pd.Timestamp("1970-01-01", tz="UTC").as_unit("s")
# Any other order of day and month could be read in two ways.
_YEAR_FIRST = re.compile(r"\d{4}[-/]\d\d?[-/]\d\d?([ T]\d.*)?")
_1973 = 1e8  # seconds. A thousand times as many end in the year 5138


def as_times(cells: pd.Series) -> pd.Series | None:
    """Return a column's dates, in UTC, or its durations, or None if its first cell is neither.

    A later cell that is no date becomes a gap.
    """
    if cells.dtype.kind == "m":
        return cells
    if cells.dtype.kind == "M":
        return pd.to_datetime(cells, utc=True)
    first = next((cell for cell in cells.array if not pd.isna(cell)), None)
    if not (isinstance(first, str) and _YEAR_FIRST.fullmatch(first)):
        return None
    return pd.to_datetime(cells, utc=True, format="ISO8601", errors="coerce")


def in_seconds(times: pd.Series) -> pd.Series:
    """Return the seconds of each duration, or from 1970 to each date.

    >>> in_seconds(as_times(pd.Series(["1970-01-02", "1970-01-01T01:00+01:00"], dtype="string"))).tolist()
    [86400.0, 0.0]
    """
    durations = times - _EPOCH if times.dtype.kind == "M" else times
    return durations.dt.total_seconds()


def as_counted(times: pd.Series, usual: float) -> pd.Series | None:
    """Return times for a column that was trained on as bare counts, of about the size `usual`.

    That size tells the unit of dates, and None is returned if it is too small for any. Nothing tells the
    unit of durations, which are counted in their own.
    """
    if times.dtype.kind == "m":
        return pd.to_numeric(times).where(times.notna())
    fitting = [per_second for per_second in (1, 1e3, 1e6, 1e9) if usual / per_second >= _1973]
    return in_seconds(times) * max(fitting) if fitting else None
