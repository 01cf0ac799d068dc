"""The figures that the workflow can draw."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import pandas as pd
from matplotlib.figure import Figure

from infocurve.curvature.drawing import draw_spectra
from infocurve.studies.aggregates import Aggregates
from infocurve.studies.curvature import figures as curvature
from infocurve.studies.curvature.crossing import draw_crossings
from infocurve.studies.curvature.injection import draw_injection
from infocurve.studies.curvature.student_run import draw_student_run
from infocurve.studies.plane import figures as plane
from infocurve.studies.plane import gerber, system_model
from infocurve.studies.plane.grid import draw_planes


@dataclass(frozen=True)
class Plot:
    """`table` computes exactly what is shown, from one study's tables, and `draw` only draws it."""

    name: str
    study: Literal["plane", "curvature"]
    table: Callable[[Aggregates], pd.DataFrame]
    draw: Callable[[pd.DataFrame], Figure]


FIGURES = (
    Plot("plane_fig1", "plane", system_model.figure_1, system_model.draw_system_model),
    Plot("plane_fig2", "plane", plane.figure_2, draw_planes),
    Plot("plane_fig3", "plane", plane.figure_3, draw_planes),
    Plot("plane_fig4", "plane", plane.figure_4, draw_planes),
    Plot("plane_fig5", "plane", plane.figure_5, draw_planes),
    Plot("plane_fig6", "plane", gerber.figure_6, gerber.draw_gerber),
    Plot("plane_fig7", "plane", plane.figure_7, draw_planes),
    Plot("plane_fig8", "plane", plane.figure_8, draw_planes),
    Plot("curvature_fig1", "curvature", curvature.figure_1, draw_crossings),
    Plot("curvature_fig2", "curvature", curvature.figure_2, draw_injection),
    Plot("curvature_fig3", "curvature", curvature.figure_3, draw_student_run),
)

# What a selected experiment gets.
OWN_PLANE = Plot("own_plane", "plane", plane.own_figure, draw_planes)
OWN_STUDENT = Plot("own_student", "curvature", curvature.own_figure, draw_student_run)
OWN_EIGENVALUES = Plot("own_eigenvalues", "curvature", curvature.eigenvalues, draw_spectra)
