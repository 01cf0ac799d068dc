"""Delimited text, as people and spreadsheets save it. Every cell is read as text, and none is skipped."""

import csv
import io
import warnings
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce
from itertools import islice
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from infocurve.errors import InputError
from infocurve.logs.columns import column_name

SEPARATORS = "\t;|,"
HEAD_LINES = 100
BLOCK_BYTES = 2**22


@dataclass(frozen=True)
class Header:
    names: list[str]
    separator: str
    line: int


def read_text_table(path: str | Path) -> pd.DataFrame:
    """A table of strings under their `column_name`s. An empty cell is null, and an empty row is left out."""
    header = find_header(path)
    if repeated := [name for name, times in Counter(header.names).items() if times > 1]:
        raise InputError(f"{path} has more than one column named {repeated[0]!r}. Rename one of them.")
    batches = [batch for batch in text_batches(path, header) if len(batch)]
    if not batches:
        raise InputError(f"{path} has a header but no rows.")
    table = pa.Table.from_batches(batches).to_pandas()
    padding = [name for name in table if name.startswith("unnamed_") and table[name].isna().all()]
    return table.drop(columns=padding).apply(lambda cells: cells.str.normalize("NFC"))


def text_lines(path: str | Path) -> Iterator[str]:
    """The lines of a UTF-8 file, which may be compressed."""
    with _reading(path), io.TextIOWrapper(pa.input_stream(path), encoding="utf-8-sig", newline="") as lines:
        yield from lines


def find_header(path: str | Path, expected: Collection[str] = ()) -> Header:
    """The first line with all the `expected` names, or else the first that is filled like the rows below."""
    head = list(islice(text_lines(path), HEAD_LINES))
    with _reading(path):
        splits = {separator: _split(head, separator) for separator in SEPARATORS}
    if not all(splits.values()):
        raise InputError(f"{path} is empty.")
    separator = max(splits, key=lambda separator: _regularity(splits[separator]))
    candidates = [_header(cells, each, line) for each in splits for line, cells in splits[each].items()]
    if expected and (named := [header for header in candidates if set(expected) <= set(header.names)]):
        return named[0]
    filled = {line: sum(map(bool, cells)) for line, cells in splits[separator].items()}
    ((usual, _),) = Counter(reversed(filled.values())).most_common(1)
    line = next(line for line in filled if filled[line] > usual / 2)
    return _header(splits[separator][line], separator, line)


def text_batches(path: str | Path, header: Header) -> Iterator[pa.RecordBatch]:
    """The rows below the header, with the spaces around each cell removed."""

    def skip_if_blank(row: pyarrow.csv.InvalidRow) -> str:
        return "error" if row.text.replace(header.separator, "").strip() else "skip"

    reading = pyarrow.csv.ReadOptions(
        column_names=header.names, skip_rows=header.line, block_size=BLOCK_BYTES, use_threads=False
    )
    parsing = pyarrow.csv.ParseOptions(
        delimiter=header.separator, newlines_in_values=True, invalid_row_handler=skip_if_blank
    )
    as_text = pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(header.names, pa.string()))
    # Arrow takes a file with nothing below its header for a broken one.
    if not any(islice(text_lines(path), header.line, None)):
        return
    with _reading(path):
        for batch in pyarrow.csv.open_csv(path, reading, parsing, as_text):
            yield _tidy(batch, path)


@contextmanager
def _reading(path: str | Path) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError as error:
        raise InputError(f"{path} does not exist.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8 (in Excel, as CSV UTF-8).") from error
    except (OSError, csv.Error, pa.ArrowInvalid) as error:
        raise InputError(f"cannot read {path}: {error}") from error


def _split(head: list[str], separator: str) -> dict[int, list[str]]:
    """The cells of each row that has any, by the line on which it ends."""
    reader = csv.reader(head, delimiter=separator, skipinitialspace=True)
    rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
    return {line: cells for line, cells in rows if any(cells)}


def _regularity(rows: dict[int, list[str]]) -> int:
    """How many rows a separator splits into the same number of cells."""
    return max(Counter(len(cells) for cells in rows.values() if len(cells) > 1).values(), default=0)


def _header(cells: list[str], separator: str, line: int) -> Header:
    return Header([column_name(cell) or f"unnamed_{i}" for i, cell in enumerate(cells, 1)], separator, line)


def _unpadded(cells: pa.Array) -> pa.Array:
    # Arrow sees a quote only directly after the separator.
    if pc.any(pc.starts_with(cells, ' "')).as_py():
        cells = pc.replace_substring_regex(cells, r'^ "(.*)"$', r"\1")
    return pc.utf8_trim_whitespace(cells)


def _tidy(batch: pa.RecordBatch, path: str | Path) -> pa.RecordBatch:
    columns = [_unpadded(column) for column in batch.columns]
    for name, column in zip(batch.schema.names, columns, strict=True):
        if pc.any(pc.match_substring(column, "\n")).as_py():
            warnings.warn(
                f"{path} has cells of several lines in {name}. If a quote was left open, they hide rows.",
                stacklevel=1,
            )
    filled = [pc.not_equal(column, "") for column in columns]
    columns = [pc.if_else(has_text, column, None) for has_text, column in zip(filled, columns, strict=True)]
    return pa.record_batch(columns, names=batch.schema.names).filter(reduce(pc.or_, filled))
