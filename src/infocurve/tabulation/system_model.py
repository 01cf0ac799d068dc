"""The first paper's Figure 1, a diagram: its boxes, labels and arrows."""

import pandas as pd

from infocurve.tabulation.aggregates import Aggregates

_PARTS = [
    ("variable", r"$\mathbf{x}$", 0.0, 0.0),
    ("box", "classifier\n" r"$g(\theta, \cdot)$", 2.4, 0.9),
    ("box", "true labelling\n" r"$c(\cdot)$", 2.4, -0.9),
    ("sum", "+", 5.6, -0.9),
    ("variable", r"$\hat{y}$", 7.2, 0.9),
    ("variable", r"$y$", 7.2, -0.9),
    ("variable", r"$\tilde{y}$", 4.35, -0.9),
    ("variable", r"$z$", 5.6, -2.05),
    ("note", "input", -0.05, -0.4),
    ("note", "prediction", 7.2, 1.3),
    ("note", "noisy label", 7.2, -1.3),
    ("note", "clean label", 4.35, -1.3),
    ("note", r"noise, added modulo $K$:  $p = P(z \neq 0)$", 5.6, -2.45),
    ("note", r"true error $\tilde{\varepsilon} = P(\hat{y} \neq \tilde{y})$", 4.4, 0.25),
    ("note", r"test error" "\n" r"$\varepsilon = P(\hat{y} \neq y)$", 8.05, 0.0),
]
_LINKS = [
    ("arrow", 0.25, 0.12, 1.4, 0.9),
    ("arrow", 0.25, -0.12, 1.4, -0.9),
    ("arrow", 3.4, 0.9, 6.95, 0.9),
    ("arrow", 3.4, -0.9, 4.15, -0.9),
    ("arrow", 4.55, -0.9, 5.37, -0.9),
    ("arrow", 5.83, -0.9, 6.95, -0.9),
    ("arrow", 5.6, -1.85, 5.6, -1.13),
    ("comparison", 7.2, 0.65, 7.2, -0.65),
    ("comparison", 6.95, 0.72, 4.55, -0.7),
]


def figure_1(aggregates: Aggregates) -> pd.DataFrame:
    parts = pd.DataFrame(_PARTS, columns=["kind", "text", "x", "y"])
    links = pd.DataFrame(_LINKS, columns=["kind", "x", "y", "to_x", "to_y"])
    return pd.concat([parts, links], ignore_index=True)
