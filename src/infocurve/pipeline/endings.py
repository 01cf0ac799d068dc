"""The last lines of a run, where users look."""

from pathlib import Path


def errors_since(logs: Path, started: float) -> list[str]:
    """The distinct messages with which jobs have stopped. Snakemake's own report buries them."""
    recent = (log for log in logs.rglob("*.log") if log.stat().st_mtime >= started)
    lines = (line for log in recent for line in log.read_text(encoding="utf-8").splitlines())
    return sorted({line for line in lines if line.startswith("error: ")})
