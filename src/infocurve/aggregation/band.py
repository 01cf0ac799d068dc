"""The second paper's green band: where the sub-manifold's volume e^S is as good as at its maximum."""

import pandas as pd


def in_band(entropies: pd.DataFrame, loss_scale: str) -> pd.Series:
    """For each row of one experiment. The paper's 0.003 means something on its own scale only; else 1.5%."""
    volume = entropies["submanifold_volume"]
    top = volume.groupby(entropies["run"]).transform("max")
    return volume >= (top - 0.003 if loss_scale == "mse" else 0.985 * top)
