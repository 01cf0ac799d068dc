"""C1: is the step at which the student's likelihood meets the teacher's a good one to stop at?"""

from collections.abc import Iterator

from infocurve.claims.bootstrap import means, medians
from infocurve.claims.choices import at_steps, best_fixed_step, relative_excess
from infocurve.claims.findings import Finding, against
from infocurve.claims.results import Results
from infocurve.claims.verdicts import below

FIXED = "the best fixed step, chosen on the other runs"


def crossing_is_at_minimum(results: Results, family: str) -> Iterator[Finding]:
    for runs in results.students(family):
        excess = relative_excess(runs.curves("test_mse_clean"), runs.least_error)
        outcomes = runs.outcomes.loc[excess.index]
        crossing, fixed = outcomes.excess_error, at_steps(excess, best_fixed_step(excess))

        mean = against(FIXED, means(crossing), means(fixed))
        yield Finding("Mean relative excess error at the crossing", runs, holds=below(0), **mean)
        median = against(FIXED, medians(crossing), medians(fixed))
        measure = "Median relative excess error at the crossing"
        yield Finding(measure, runs, holds=below(0), decisive=False, **median)

        lead = (outcomes.crossing_step - outcomes.test_min_step)[~outcomes.censored].astype(float)
        for measure, draws in (
            ("Crossing step − test-minimum step, median of uncensored runs", medians(lead)),
            ("Steps between the two, median of uncensored runs", medians(lead.abs())),
            ("Share of runs that are censored", means(runs.outcomes.censored)),
        ):
            yield Finding(measure, runs, draws.estimate(), decisive=False)
