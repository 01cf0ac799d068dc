"""P11: our test accuracies against the paper's."""

from collections.abc import Iterator

from infocurve.claims.bootstrap import means
from infocurve.claims.findings import Finding, against
from infocurve.claims.results import Results
from infocurve.claims.verdicts import above


def accuracy_matches(results: Results, family: str) -> Iterator[Finding]:
    for runs in results.classifiers(family, noise=0):
        for chosen, variant in ((runs.kept, ""), (runs, "discarded runs included")):
            ours = means(100 * (1 - chosen.final.error))
            printed = against("the paper", ours, 100 * runs.setting["paper_accuracy"])
            yield Finding("Test accuracy (points)", runs, holds=above(-1), variant=variant, **printed)
