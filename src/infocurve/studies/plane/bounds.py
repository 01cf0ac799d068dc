"""P12: theorems that every logged point must obey, or else our own code is wrong."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from infocurve.plane.bounds import (
    clean_entropy_ceiling,
    clean_error,
    clean_error_bounds,
    error_floor,
    error_floor_from_entropy,
    gerber_bound,
)
from infocurve.plane.chain import noise_matrix
from infocurve.plane.coordinates import fano_bound
from infocurve.studies.bootstrap import Estimate, means
from infocurve.studies.results import ClassifierRuns, Results, Runs
from infocurve.studies.verdicts import Finding, below

FALSE_ALARM = 0.001
ROUNDING = 1e-6


def no_point_breaks_a_bound(results: Results, study: str) -> Iterator[Finding]:
    everything = [runs for family in results.families(study) for runs in results.classifiers(family)]
    if not everything:
        return
    on = Runs({"experiment": "every classifier", "caveat": ""})
    surprise = np.log(2 * sum(len(runs.points) for runs in everything) / FALSE_ALARM)
    checked = [(runs, _violations(runs, surprise)) for runs in everything]
    for bound in ("Thm. 3", "Thm. 4", "Cor. 3", "Prop. 6", "Prop. 7"):
        cases = [(runs, broken[bound]) for runs, broken in checked if bound in broken]
        count = float(sum(broken.sum() for _, broken in cases))
        # Every point is checked, so the count has no sampling error.
        census = Estimate(count, count, count, sum(len(runs.final) for runs, _ in cases))
        points = sum(len(broken) for _, broken in cases)
        yield Finding(f"Points that break {bound}, of {points:,}", on, census, below(1))

    for runs in everything:
        if runs.noise:
            implied = clean_error(runs.points.error, runs.points.noise_rate, runs.classes)
            residual = means((runs.points.error_clean - implied).groupby(runs.points.run).mean())
            yield Finding("ε̃ beyond what ε and p imply", runs, residual.estimate(), decisive=False)


def _violations(runs: ClassifierRuns, surprise: float) -> dict[str, pd.Series]:
    """Which points break each bound by more than chance would, with probability e^−surprise each."""
    points, p, classes, examples = runs.points, runs.noise, runs.classes, runs.examples
    # ε − p (realised) is a sum of independent terms in [−1, 1], one for each wrong prediction: Hoeffding.
    slack = np.sqrt(2 * surprise * points.error_clean / examples) + ROUNDING
    expected = p + points.error - points.noise_rate
    least, most = expected - slack, expected + slack
    shifts = noise_matrix(classes, p)[0]
    bias = classes**2 / examples
    clean_entropy = np.maximum(points.h_pred_given_clean, points.h_clean_given_pred)
    correction = ROUNDING if runs.estimator == "plugin" else bias

    broken = {
        "Thm. 3": most < error_floor(shifts),
        "Thm. 4": (points.error_clean < clean_error_bounds(least, p)[0])
        | (points.error_clean > clean_error_bounds(most, p)[1]),
        "Cor. 3": clean_entropy > clean_entropy_ceiling(most, p, classes) + correction,
        "Prop. 6": most < error_floor_from_entropy(shifts),
    }
    if classes.bit_count() == 1:
        floor = gerber_bound(points.h_clean_given_pred, fano_bound(points.noise_rate, classes), classes)
        allowance = bias + np.log(classes) * np.sqrt(2 * surprise / examples)
        broken["Prop. 7"] = points.h_label_given_pred < floor - allowance
    return broken
