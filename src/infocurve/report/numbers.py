"""Numbers as a reader wants them."""

import numpy as np
import pandas as pd

MISSING = "–"


def number(value: float) -> str:
    """Three significant digits, and no exponent.

    >>> [number(value) for value in (1234.5, -0.012345, 0.99871, 1e-17, float("nan"))]
    ['1,234', '−0.0123', '0.9987', '0', '–']
    """
    if pd.isna(value):
        return MISSING
    if abs(value) >= 1000:
        text = f"{value:,.0f}"
    else:
        # Just under 1, as a fitted α is, the first two digits say nothing.
        digits = 4 if 0.99 < value < 1 else 3
        text = np.format_float_positional(round(value, 5) + 0.0, digits, fractional=False, trim="-")
    return text.replace("-", "−")


def interval(low: float, high: float) -> str:
    """
    >>> interval(-0.5, 2), interval(float("nan"), float("nan"))
    ('[−0.5, 2]', '–')
    """
    return MISSING if pd.isna(low) else f"[{number(low)}, {number(high)}]"


def percent(value: float, low: float = np.nan, high: float = np.nan) -> str:
    """
    >>> percent(0.0391, 0.02, 0.061)
    '3.9 [2.0, 6.1]'
    """
    shown = [f"{100 * share:.1f}".replace("-", "−") for share in (value, low, high)]
    if pd.isna(value):
        return MISSING
    return shown[0] if pd.isna(low) else "{} [{}, {}]".format(*shown)
