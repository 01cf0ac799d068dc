"""A comparison as a table for a paper, in LaTeX and in Markdown: methods by noise."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby

import numpy as np
import pandas as pd

from infocurve.studies.latex import latex

_STEPS = {"accuracy_last": "last step", "accuracy_validated": "early stopping"}


@dataclass(frozen=True)
class Grid:
    """One table, whose columns have two headings."""

    caption: str
    columns: list[tuple[str, str]]  # a noise, and a step
    rows: dict[str, list[tuple[str, bool]]]  # for each method, each cell's text and whether it is bold
    align: str


def as_latex(comparison: pd.DataFrame) -> str:
    """Return a comparison of classifiers in LaTeX."""
    return grids_as_latex(_grids(comparison))


def as_markdown(comparison: pd.DataFrame) -> str:
    """Return a comparison of classifiers in Markdown."""
    return grids_as_markdown(_grids(comparison))


def grids_as_latex(grids: Iterable[Grid]) -> str:
    """Return floats to `\\input`. They need no package, and take the rules of booktabs if it is loaded."""
    lines = []
    for grid in grids:
        noises = [(noise, len([*own])) for noise, own in groupby(noise for noise, _ in grid.columns)]
        lines += [
            r"\begin{table}",
            r"\centering",
            "".join(rf"\providecommand{{\{rule}rule}}{{\hline}}" for rule in ("top", "mid", "bottom")),
            rf"\caption{{{latex(grid.caption)}}}",
            rf"\begin{{tabular}}{{l{grid.align * len(grid.columns)}}}",
            r"\toprule",
            _tex_row(["", *(rf"\multicolumn{{{span}}}{{c}}{{{latex(noise)}}}" for noise, span in noises)]),
            _tex_row(["Method", *(step for _, step in grid.columns)]),
            r"\midrule",
            # In braces, or the line before would take a leading [ or * for its own.
            *(
                _tex_row([f"{{{latex(method)}}}", *_cells(cells, latex, r"{\boldmath\bfseries %s}")])
                for method, cells in grid.rows.items()
            ),
            r"\bottomrule",
            r"\end{tabular}",
            r"\end{table}",
            "",
        ]
    return "\n".join(lines)


def grids_as_markdown(grids: Iterable[Grid]) -> str:
    """Return the tables, each under its caption."""
    blocks = []
    for grid in grids:
        rows = [
            ["Method", *(markdown(f"{noise}: {step}") for noise, step in grid.columns)],
            ["---"] * (1 + len(grid.columns)),
            *([markdown(method), *_cells(cells, markdown, "**%s**")] for method, cells in grid.rows.items()),
        ]
        blocks += [grid.caption, "\n".join(f"| {' | '.join(row)} |" for row in rows)]
    return "\n\n".join(blocks) + "\n"


def _grids(comparison: pd.DataFrame) -> Iterator[Grid]:
    shown = comparison[comparison["measure"].isin(_STEPS)].dropna(subset="value")
    levels = dict.fromkeys(zip(shown["noise_kind"], shown["noise"], strict=True))
    steps = [measure for measure in _STEPS if measure in set(shown["measure"])]
    keys = [(*level, measure) for level in levels for measure in steps]
    columns = [
        (f"{kind.removeprefix('labels-')}, {100 * rate:.4g}% wrong", _STEPS[measure])
        for kind, rate, measure in keys
    ]
    found = {(r["method"], r["noise_kind"], r["noise"], r["measure"]): r for r in shown.to_dict("records")}
    rows = {method: [found.get((method, *key)) for key in keys] for method in shown["method"].unique()}

    fewest, most = shown["runs"].min(), shown["runs"].max()
    caption = "Accuracy on clean test labels (%), from one seed, which allows no test."
    if most > 1:
        caption = (
            "Accuracy on clean test labels (%): mean ± standard deviation over"
            f" {most if fewest == most else f'{fewest} to {most}'} seeds. Bold marks the best of a column,"
            " and those that a two-sided t-test at the 5% level, paired by seed, cannot tell from it."
        )
    if "accuracy_validated" in steps:
        caption += " Early stopping takes each run's step of least error on the noisy validation rows."
    if shown["diverged"].any():
        caption += " A run that diverged counts with the accuracy that it was left with."
    scores = {
        method: [
            (_score(r["value"], r["std"], r["diverged"]), r["among_best"]) if r else ("–", False) for r in row
        ]
        for method, row in rows.items()
    }
    yield Grid(caption, columns, scores, "c")
    picks = {
        method: [(r["picked"] if r else "–", False) for r in row]
        for method, row in rows.items()
        if any(r and r["picked"] for r in row)
    }
    if picks:
        yield Grid("The settings picked, by mean error on the noisy validation rows.", columns, picks, "l")


def _score(mean: float, deviation: float, diverged: int) -> str:
    spread = "" if np.isnan(deviation) else f" ± {100 * deviation:.2f}"
    remark = f" ({diverged} diverged)" if diverged else ""
    return f"{100 * mean:.2f}{spread}{remark}"


def _cells(cells: list[tuple[str, bool]], escape: Callable[[str], str], bold: str) -> list[str]:
    return [bold % escape(text) if is_bold else escape(text) for text, is_bold in cells]


def _tex_row(cells: list[str]) -> str:
    return " & ".join(cells) + r" \\"


def markdown(text: str) -> str:
    """Return Markdown that shows this text. Entities, unlike backslashes, mean the same in every dialect.

    >>> markdown("a_b | *c* _d")
    'a_b &#124; &#42;c&#42; &#95;d'
    """
    special = r"[\\`*|&$~]|<(?! )|\](?=[(\[])|(?<![^\W_])_|_(?![^\W_])"
    return re.sub(special, lambda found: f"&#{ord(found[0])};", " ".join(text.split()))
