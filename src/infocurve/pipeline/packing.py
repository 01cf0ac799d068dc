"""Packing a table for published/: in little space, and with what made it."""

import subprocess
from pathlib import Path

import pyarrow as pa

from infocurve import InputError
from infocurve.pipeline.location import workflow_folder
from infocurve.storage.parquet import open_table, provenance_of, write_table
from infocurve.storage.records import Record
from infocurve.storage.store import STORE, Store


def pack(source: Path, made_from: list[Path], results_dir: Path, output: Path) -> None:
    """Write the table in little space, with the commit, the processor and the core-hours that made it."""
    with open_table(source) as file:
        table, provenance = file.read(), provenance_of(file)
    with open_table([source, *made_from][-1]) as file:
        training = provenance_of(file)
    # Seven digits of a measurement are more than its runs agree on, and take half the space.
    measured = [each.name for each in table.schema if each.type == pa.float64() and each.name != "noise"]
    if "step" not in table.column_names:
        measured = []
    for name in measured:
        rounded = table[name].cast(pa.float32(), safe=False).cast(pa.float64())
        table = table.set_column(table.column_names.index(name), name, rounded)

    # A job with several outputs is paid for by one of them.
    paid = source.stem not in ("confusions", "transitions", "entropies")
    store, records = Store(results_dir / STORE), filter(None, map(Record.of, [source, *made_from]))
    manifests = [found for key in {each.identity.key for each in records} if (found := store.manifest(key))]
    made = {
        "commit": _commit(),
        "versions": training["versions"],
        "processor": ", ".join(sorted({each.processor for each in manifests})),
        "core_hours": sum(each.cpu_seconds for each in manifests) / 3600 if paid else 0,
        "interruptions": sum(max(each.attempts - 1, 0) for each in manifests) if paid else 0,
    }
    write_table(
        table.replace_schema_metadata(),
        output,
        provenance["parameters"] | {"published": made},
        training["device"],
        compression_level=19,
        use_dictionary=[name for name in table.column_names if name not in measured],
        use_byte_stream_split=measured,
    )


def _commit() -> str:
    command = [
        "git",
        "-C",
        str(workflow_folder()),
        "describe",
        "--always",
        "--dirty",
        "--abbrev=12",
        "--exclude=*",
    ]
    try:
        return subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL).strip()
    except (OSError, subprocess.CalledProcessError) as error:
        raise InputError("publishing needs a git checkout of infocurve, to name the commit.") from error
