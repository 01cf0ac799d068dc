"""P11: our test accuracies against the paper's."""

from collections.abc import Iterator

from infocurve.studies.bootstrap import means
from infocurve.studies.results import ClassifierRuns, Results
from infocurve.studies.verdicts import Finding, above, against

MEASURE = "Test accuracy (points)"


def accuracy_matches(results: Results, family: str) -> Iterator[Finding]:
    for runs in results.classifiers(family, noise=0):
        if runs.kept.final.empty:
            # That no run gets there is a result about accuracy, not a lack of data.
            yield _finding(f"{MEASURE} of all runs, as none converged", runs)
            continue
        yield _finding(MEASURE, runs.kept)
        if len(runs.kept.final) < len(runs.final):
            yield _finding(MEASURE, runs, "discarded runs included")


def _finding(measure: str, runs: ClassifierRuns, variant: str = "") -> Finding:
    ours, printed = means(100 * (1 - runs.final.error)), 100 * runs.setting["paper_accuracy"]
    return Finding(measure, runs, holds=above(-1), variant=variant, **against("the paper", ours, printed))
