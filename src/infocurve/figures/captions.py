"""What a figure says on its face about how it was made."""

import textwrap
from collections.abc import Iterable

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from infocurve.figures.style import GREY, RED, literal


def headline(axes: Axes, title: str, caveat: str = "", width: int = 52) -> None:
    """The panel's title; and under it, in colour, whatever is less than the paper's."""
    lines = textwrap.wrap(literal(caveat), width)
    axes.set_title(literal(title), loc="left", pad=6 + 8.5 * len(lines))
    place = {"xycoords": "axes fraction", "xytext": (0, 3), "textcoords": "offset points"}
    axes.annotate("\n".join(lines), (0, 1), **place, va="bottom", fontsize=7, color=RED)  # type: ignore[arg-type]


def footnote(figure: Figure, text: str) -> None:
    figure.supxlabel(textwrap.fill(text, int(18 * figure.get_figwidth())), fontsize=7.5, color=GREY)


def legend_above(figure: Figure, columns: int = 5) -> None:
    """One legend for all the panels, where it covers no data."""
    entries = legend_entries(figure.axes)
    figure.legend(entries.values(), entries, loc="outside upper left", ncols=columns)


def legend_entries(panels: Iterable[Axes]) -> dict[str, Artist]:
    """Every labelled line of some panels, each label once."""
    pairs = (zip(*axes.get_legend_handles_labels(), strict=True) for axes in panels)
    return {label: handle for panel in pairs for handle, label in panel}
