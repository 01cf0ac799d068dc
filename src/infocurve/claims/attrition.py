"""How many runs were discarded, collapsed, diverged or censored."""

import numpy as np
import pandas as pd

from infocurve.claims.results import Results

COUNTS = ["runs", "discarded", "collapsed", "diverged", "never_crossed", "censored", "never_switched"]


def attrition_table(results: Results) -> pd.DataFrame:
    """A row for each experiment and noise level. A count that doesn't apply to it is null."""
    classifiers = [
        {
            "study": "plane",
            "case": runs.label,
            "runs": len(runs.final),
            "discarded": (~runs.final.converged).sum(),
            "collapsed": runs.final.collapsed.sum(),
            "diverged": (~np.isfinite(runs.final.train_loss)).sum(),
        }
        for family in results.families("plane")
        for runs in results.classifiers(family)
    ]
    students = [
        {
            "study": "curvature",
            "case": runs.label,
            "runs": len(runs.outcomes),
            "diverged": len(runs.diverged),
            **(
                {"never_switched": runs.outcomes.switch_step.isna().sum()}
                if pd.notna(runs.setting["switch_to"])
                else {
                    "never_crossed": runs.outcomes.crossing_step.isna().sum(),
                    "censored": runs.outcomes.censored.sum(),
                }
            ),
        }
        for family in results.families("curvature")
        for runs in results.students(family)
    ]
    table = pd.DataFrame(classifiers + students, columns=["study", "case", *COUNTS])
    return table.astype(dict.fromkeys(COUNTS, "Int64"))
