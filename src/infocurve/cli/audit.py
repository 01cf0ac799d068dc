"""`infocurve audit`."""

from pathlib import Path
from typing import Annotated

import typer


def audit(
    log: Annotated[
        Path,
        typer.Argument(
            metavar="LOG", help="A Recorder's folder with ids, or a table of out-of-sample probabilities."
        ),
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where audit.html and the Parquet files go.")],
    examples: Annotated[
        Path | None,
        typer.Option(
            metavar="PATH",
            help="The examples to show: a table with text or image paths, an NPZ of images, or a folder.",
        ),
    ] = None,
    classes: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The names of classes 0, 1, …, one on a line.")
    ] = None,
    top: Annotated[int, typer.Option(min=1, max=5000, help="How many suspects the page shows.")] = 100,
    run: Annotated[str | None, typer.Option(metavar="NAME", help="The run, if the log has several.")] = None,
    split: Annotated[
        str | None, typer.Option(metavar="NAME", help="The split, if not the training set.")
    ] = None,
    y_true: Annotated[
        str | None, typer.Option("--true-column", metavar="NAME", help="A table's labels.")
    ] = None,
    ids: Annotated[str | None, typer.Option("--id-column", metavar="NAME", help="A table's ids.")] = None,
    step: Annotated[
        str | None, typer.Option("--step-column", metavar="NAME", help="A table's steps.")
    ] = None,
) -> None:
    """Estimate how many labels are wrong, and list the likeliest."""
    from infocurve.label_errors.auditing import judge
    from infocurve.label_errors.evidence import read_evidence
    from infocurve.label_errors.exhibits import class_names, exhibits
    from infocurve.report.audit import write_audit

    named = {"y_true": y_true, "id": ids, "step": step}
    evidence = read_evidence(log, run, split, {role: name for role, name in named.items() if name})
    found = judge(evidence, class_names(classes) if classes else None)
    shown = found.suspects.head(top)
    write_audit(found, evidence, log, exhibits(examples, shown["id"].tolist()), out)
    print(f"{found}\n\n{shown.head(10).to_string(index=False, float_format='{:.2f}'.format)}\n")
    print(
        f"Wrote {out / 'audit.html'}, and beside it suspects.parquet, transitions.parquet and rate.parquet."
    )
