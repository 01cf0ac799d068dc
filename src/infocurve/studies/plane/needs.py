"""What the first paper's claims need of some runs. Each function says what they lack, or returns None."""

import numpy as np

from infocurve.studies.results import ClassifierRuns, share_learnt
from infocurve.studies.verdicts import Need

FEWEST_STEPS = 3
# Shares of the way from chance to no error. The α-chain peaks between them.
EARLY, LATE = 0.25, 0.85


def clean_labels(runs: ClassifierRuns) -> str | None:
    """Need to know the true classes, and to have more than one."""
    if runs.points.error_clean.isna().any():
        return "The labels are noisy, and the true classes were not logged. Add them as the column y_clean."
    if not runs.chance_error:
        return "All the test examples are of one class."
    return None


def a_curve(runs: ClassifierRuns) -> str | None:
    """Need a start, an end and something between them."""
    if len(runs.steps) < FEWEST_STEPS:
        return f"It needs {FEWEST_STEPS} logged steps, and these runs have {len(runs.steps)}."
    return None


def the_start(runs: ClassifierRuns) -> str | None:
    """Need the network as it was before it learnt anything."""
    if lack := clean_labels(runs):
        return lack
    learnt = share_learnt(runs.values("error_clean")[:, 0].mean(), runs.chance_error)
    if learnt > EARLY:
        return (
            f"At their first logged step, the runs are already {learnt:.0%} of the way from chance to no"
            " error. Log the untrained network too."
        )
    return None


def the_middle(runs: ClassifierRuns) -> str | None:
    """Need most runs to be seen while they learn."""
    if not len(runs.kept.seeds):
        return None
    learnt = share_learnt(runs.kept.values("error_clean"), runs.chance_error)
    if np.mean((learnt > EARLY).any(axis=1)) < 0.5:
        return f"Most runs never get {EARLY:.0%} of the way from chance to no error, so they have no path."
    if np.mean(((learnt > EARLY) & (learnt < LATE)).any(axis=1)) < 0.5:
        return "Most runs do nearly all their learning between two logged steps. Log more often at the start."
    return None


def enough_examples(runs: ClassifierRuns) -> str | None:
    """Need a test example for each cell of the table, or the Fano gap is mostly the estimator's bias."""
    if runs.examples < runs.classes**2:
        return f"With {runs.classes:,} classes, the Fano gap needs {runs.classes**2:,} test examples."
    return None


def at_most(classes: int) -> Need:
    """Return the need for few enough classes that a test can go through all K² cells many times."""

    def need(runs: ClassifierRuns) -> str | None:
        if runs.classes > classes:
            return f"The test takes up to {classes} classes, and these runs have {runs.classes:,}."
        return None

    return need


few_classes = at_most(100)
THE_WHOLE_PATH = (a_curve, the_start, the_middle, few_classes)
