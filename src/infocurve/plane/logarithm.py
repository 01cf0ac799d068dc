"""scipy's `xlogy`, without the import that would be a tenth of a short job's time."""

import numpy as np
from numpy.typing import ArrayLike, NDArray


@np.errstate(divide="ignore")
def xlogy(x: ArrayLike, y: ArrayLike) -> NDArray[np.float64]:
    """x ln y, which is 0 wherever x is.

    >>> xlogy([0, 2], [0, np.e]).tolist()
    [0.0, 2.0]
    """
    return np.multiply(x, np.log(np.where(np.equal(x, 0), 1.0, y)))
