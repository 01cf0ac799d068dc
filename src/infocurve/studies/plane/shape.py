"""P1, P2, P7 and P10: how the mean curve of the converged runs rises and falls."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from infocurve.plane.chain import chain_coordinates, chain_peak
from infocurve.studies.bootstrap import Draws, Estimate, means
from infocurve.studies.results import ClassifierRuns, Results
from infocurve.studies.verdicts import Control, Finding, above, below, claim

SPIRALS = ("spirals_tanh",)
TABLE_1 = (*SPIRALS, "spirals_sigmoid", "spirals_relu", "mnist_tanh", "mnist_sigmoid", "mnist_relu")
LENET = {"mnist_relu": "LeNet-5"}
DENSENETS = {"cifar10_densenet": "DenseNet", "cifar100_densenet": "DenseNet-BC"}
PLAIN_SGD = {"spirals_sgd": "plain SGD", "mnist_sgd": "LeNet-5, plain SGD"}
CLASSIFIER_VARIANTS = LENET | {"spirals_glorot": "Glorot init", "spirals_slow": "a lower rate"} | PLAIN_SGD


@claim(
    "P1",
    "H(ŷ) rises to ln K",
    "at every p, the mean curve ends within 0.05 ln K of ln K, and never falls by more than that",
    "plane_fig3",
    SPIRALS,
    CLASSIFIER_VARIANTS,
)
def entropy_rises(results: Results, family: str) -> Iterator[Finding]:
    for runs in results.classifiers(family):
        yield from _entropy_findings(runs.kept)
        start = means(runs.kept.curves("h_pred")[0] / np.log(runs.classes))
        yield Finding("H(ŷ) at the start, over ln K", runs, start.estimate(), decisive=False)


@claim(
    "P2",
    "H(ŷ|y) rises, then falls",
    "at every p, the mean curve's peak stands above both ends by half of what the α-chain's does",
    "plane_fig3",
    SPIRALS,
    CLASSIFIER_VARIANTS,
)
def conditional_entropy_peaks(results: Results, family: str) -> Iterator[Finding]:
    for runs in results.classifiers(family):
        yield _peak_finding(runs.kept)


@claim(
    "P7",
    "The clean error ε̃ never rises",
    "at every p, the mean curve never rises by 0.01",
    "plane_fig4",
    SPIRALS,
    CLASSIFIER_VARIANTS,
)
def clean_error_never_rises(results: Results, family: str) -> Iterator[Finding]:
    for runs in results.classifiers(family):
        errors = runs.kept.curves("error_clean")
        yield Finding("Largest rise of the mean ε̃", runs, _largest_rise(means(errors)), below(0.01))
        own = means((errors - errors.cummin(axis=1)).max(axis=1))
        yield Finding("Largest rise of a run's own ε̃", runs, own.estimate(), below(0.01), decisive=False)


@claim(
    "P10",
    "The shape holds for every activation and architecture",
    "P1 and P2 hold without noise, on each of Table 1's six networks",
    "plane_fig7",
    TABLE_1,
    PLAIN_SGD | DENSENETS,
)
def shape_is_universal(results: Results, family: str) -> Iterator[Finding]:
    for runs in results.classifiers(family, noise=0):
        yield from _entropy_findings(runs.kept)
        yield _peak_finding(runs.kept)


def over_ends(curves: NDArray) -> NDArray[np.float64]:
    """The height of each point of each curve above the higher of its two ends.

    >>> over_ends(np.array([0.0, 3.0, 1.0])).tolist()
    [-1.0, 2.0, 0.0]
    """
    return curves - np.maximum(curves[..., :1], curves[..., -1:])


def _entropy_findings(runs: ClassifierRuns) -> Iterator[Finding]:
    shortfall = means(1 - runs.curves("h_pred") / np.log(runs.classes))
    at_end = shortfall.map(lambda curves: curves[:, -1])
    yield Finding("Final shortfall of H(ŷ), over ln K", runs, at_end.estimate(), below(0.05))
    yield Finding("Largest fall of H(ŷ), over ln K", runs, _largest_rise(shortfall), below(0.05))


def _peak_finding(runs: ClassifierRuns) -> Finding:
    times = [0, chain_peak(runs.classes, runs.noise), 1]
    chain = over_ends(chain_coordinates(times, runs.classes, runs.noise)["h_pred_given_label"])[1]
    height = (means(runs.curves("h_pred_given_label") / chain).map(over_ends)).largest()
    control = Control("as a multiple of the α-chain's", height.value * chain, chain)
    return Finding("Peak of H(ŷ|y) above both ends", runs, height, above(0.5), control)


def _largest_rise(curves: Draws) -> Estimate:
    """From any step to any later one, so that a slow climb counts in full."""
    earlier, later = np.triu_indices(curves.values.shape[-1])
    return curves.map(lambda values: values[:, later] - values[:, earlier]).largest()
