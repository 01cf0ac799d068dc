"""The first paper's Figure 6: measured conditional entropies over Mrs Gerber's bound."""

import numpy as np
import pandas as pd

from infocurve.plane.fano import fano_bound
from infocurve.plane.gerber import gerber_bound
from infocurve.tabulation.aggregates import Aggregates
from infocurve.tabulation.averages import kept_runs, mean_curve


def figure_6(aggregates: Aggregates) -> pd.DataFrame:
    series = []
    for settings in aggregates.family("spirals_classes"):
        classes = int(settings["classes"])
        across = np.linspace(0, np.log(classes), 200)
        for style, (noise, rows) in enumerate(aggregates.of("trajectories", settings).groupby("noise")):
            kept, count = kept_runs(rows)
            shared = {"classes": classes, "noise": noise, "style": style, "caveat": settings["caveat"]}
            measured = mean_curve(kept, ["h_clean_given_pred", "h_label_given_pred"])
            series.append(measured.assign(**shared, kind="measured", series=f"p = {noise:g} ({count})"))
            # Symmetric noise has H(z) = Ψ(p).
            bound = gerber_bound(across, fano_bound(rows["noise"].iloc[0], classes), classes)
            line = pd.DataFrame({"h_clean_given_pred": across, "h_label_given_pred": bound})
            series.append(line.assign(**shared, kind="bound", series="Mrs Gerber's bound"))
    return pd.concat(series, ignore_index=True)
