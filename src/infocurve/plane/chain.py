"""The α-chain (Def. 1): a learner that starts on one class and gets a share t of the inputs right.

`noise` is the rate p of symmetric label noise or, where it is typed as an array, any matrix of P(y | ỹ).
"""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from infocurve.plane.bisection import bisect
from infocurve.plane.coordinates import Coordinates, coordinates, sparse_coordinates
from infocurve.plane.logarithm import xlogy


def noise_matrix(classes: int, noise: ArrayLike) -> NDArray[np.float64]:
    """P(y | ỹ), a row for each clean label.

    >>> noise_matrix(2, 0.1).tolist()
    [[0.9, 0.1], [0.1, 0.9]]
    """
    noise = np.asarray(noise, dtype=np.float64)
    return noise if noise.ndim else np.where(np.eye(classes, dtype=bool), 1 - noise, noise / (classes - 1))


def transition_matrix(label: int, classes: int, alpha: float) -> NDArray[np.float64]:
    """Πₗ = 1eₗᵀ + α(I − 1eₗᵀ): a prediction stays with probability α, or else moves to the label (Def. 1)."""
    identity = np.eye(classes)
    return alpha * identity + (1 - alpha) * identity[label]


def chain_time(n: ArrayLike, alpha: float) -> NDArray[np.float64]:
    """t = 1 − αⁿ, how far along the shortest path n steps lead (Thm. 2)."""
    return 1 - alpha ** np.asarray(n, dtype=np.float64)


def chain_joint(
    t: ArrayLike, classes: int, noise: ArrayLike = 0.0, balance: ArrayLike | None = None, first: int = 0
) -> NDArray[np.float64]:
    """The joint distribution (..., K, K) of (y, ŷ) when P(ŷ | ỹ) = (1 − t) 1e₁ᵀ + tI (Eq. 3).

    `balance` weighs the clean classes, and `first` is the class that is predicted at the start.

    >>> chain_joint(0.5, classes=2).tolist()
    [[0.5, 0.0], [0.25, 0.25]]
    """
    t = np.asarray(t, dtype=np.float64)[..., None, None]
    weights = np.ones(classes) if balance is None else np.asarray(balance, dtype=np.float64)
    end = noise_matrix(classes, noise).T * weights / weights.sum()
    start = np.zeros_like(end)
    start[:, first] = end.sum(1)
    return (1 - t) * start + t * end


def chain_coordinates(
    t: ArrayLike, classes: int, noise: ArrayLike = 0.0, balance: ArrayLike | None = None, first: int = 0
) -> Coordinates:
    """The chain's path through the information plane."""
    return coordinates(chain_joint(t, classes, noise, balance, first))


def sparse_chain_coordinates(
    t: NDArray, labels: NDArray, clean_labels: NDArray, counts: NDArray, classes: int, first: int = 0
) -> Coordinates:
    """`chain_coordinates` for any number of classes, from the occupied cells of the table of y against ỹ."""
    cells, cell = np.unique(
        np.concatenate([labels * classes + first, labels * classes + clean_labels]), return_inverse=True
    )
    start, end = (np.bincount(half, counts, minlength=len(cells)) for half in np.split(cell, 2))
    points = [sparse_coordinates(*np.divmod(cells, classes), (1 - s) * start + s * end, classes) for s in t]
    return {name: np.array([point[name] for point in points]) for name in points[0]}


def chain_slope(t: ArrayLike, classes: int, noise: float = 0.0) -> NDArray[np.float64]:
    """∂H(ŷ|y)/∂t (Prop. 4, whose second coefficient is printed with the wrong sign)."""
    t, p, others = np.asarray(t, dtype=np.float64), noise, classes - 1
    return (
        xlogy(p, 1 - t * p)
        + xlogy(others - p, 1 - t + t * p / others)
        - xlogy(others * (1 - p), t * (1 - p))
        - xlogy(others * p, t * p / others)
    ) / classes


def chain_peak(classes: int, noise: float = 0.0) -> float:
    """The t at which H(ŷ|y) is largest. It is ½ without noise (Cor. 1), and later with it.

    >>> round(chain_peak(10), 9), round(chain_peak(10, noise=0.2), 3)
    (0.5, 0.736)
    """
    return float(bisect(lambda t: -chain_slope(t, classes, noise), 0, top=1))


def sample_chain(
    t: ArrayLike, classes: int, noise: ArrayLike, examples: int, rng: np.random.Generator
) -> NDArray[np.int64]:
    """Count tables (T, K, K) of one test set, each of whose examples follows the chain through the times t.

    The label absorbs, so an example's whole history is the time at which it arrives there, uniform in t.
    """
    end = chain_joint(1, classes, noise).ravel()
    labels, clean_labels = np.divmod(rng.choice(len(end), examples, p=end), classes)
    arrival = rng.random(examples)
    cells = (labels * classes + np.where(arrival < s, clean_labels, 0) for s in np.atleast_1d(t))
    return np.array([np.bincount(cell, minlength=len(end)) for cell in cells]).reshape(-1, classes, classes)


def fit_alpha(steps: ArrayLike, error: ArrayLike, classes: int, noise: float = 0.0) -> float:
    """The α whose error, p + αⁿ(1 − 1/K − p), is nearest to a run's in least squares.

    >>> round(fit_alpha([0, 1, 2], [0.5, 0.4, 0.32], classes=2), 6)
    0.8
    """
    from scipy.optimize import minimize_scalar

    steps, excess = np.asarray(steps, dtype=np.float64), np.asarray(error, dtype=np.float64) - noise

    def misfit(log_rate: float) -> float:
        return np.square(np.exp(-np.exp(log_rate) * steps) * (1 - 1 / classes - noise) - excess).sum()

    # The misfit is flat far from its minimum, so a grid finds the valley first.
    nearest = min(np.arange(-20, 4, 0.5), key=misfit)
    best = minimize_scalar(misfit, bounds=(nearest - 0.5, nearest + 0.5), options={"xatol": 1e-10})
    return float(np.exp(-np.exp(best.x)))
