"""C4, C5 and C6: where the sub-manifold's entropy and the whole model's peak."""

from collections.abc import Iterator

import pandas as pd

from infocurve.studies.bootstrap import means, rank_correlation
from infocurve.studies.choices import at_steps, relative_excess
from infocurve.studies.curvature.crossing import STUDENT_VARIANTS
from infocurve.studies.results import Results, StudentRuns, on_grid
from infocurve.studies.verdicts import Finding, above, against, claim

LIKELIHOOD = {"teacher_likelihood": "the log-likelihood's scale"}
BASELINE, NOISELESS = "teacher_baseline", "teacher_noiseless"


@claim(
    "C4",
    "Sub-manifold entropy peaks at the crossing",
    "the crossing falls in the band around the maximum more often than any other step does",
    "curvature_fig3",
    (BASELINE,),
    STUDENT_VARIANTS | LIKELIHOOD | {"teacher_fisher": "the Fisher matrix"},
)
def submanifold_peaks_at_crossing(results: Results, family: str) -> Iterator[Finding]:
    for runs in results.students(family):
        entropies = runs.entropies.assign(in_band=in_band(runs.entropies, runs.setting["loss_scale"]))
        crossings = entropies[entropies.step == entropies.run.map(runs.outcomes.crossing_step.astype(float))]
        chance = on_grid(entropies, "in_band").mean(axis=1).drop(runs.diverged)
        inside = crossings.set_index("run").in_band.reindex(chance.index, fill_value=False)
        hits = against("all steps inside it", means(inside), means(chance))
        yield Finding("Share of runs that cross inside the band", runs, holds=above(0), **hits)

        volumes = on_grid(entropies, "submanifold_volume").dropna(how="all")
        peak = volumes.idxmax(axis=1)
        early = means(peak <= 0.1 * entropies.step.max()).estimate()
        yield Finding("Share of runs that peak in the first tenth of training", runs, early, decisive=False)


@claim(
    "C5",
    "The widest point overfits, only under noise",
    "model entropy mostly peaks after the test minimum, at a larger excess error than without noise",
    "curvature_fig3",
    (BASELINE,),
    STUDENT_VARIANTS | LIKELIHOOD,
)
def widest_point_overfits(results: Results, family: str) -> Iterator[Finding]:
    for runs in results.students(family):
        widest = _widest_step(runs)
        late = means(widest > runs.outcomes.test_min_step[widest.index].astype(float))
        measure = "Share of runs whose model entropy peaks after the test minimum"
        yield Finding(measure, runs, late.estimate(), above(0.5))
        # The noiseless runs share every other setting with the baseline alone.
        for noiseless in results.students(NOISELESS) if family == BASELINE else []:
            pair = pd.DataFrame(
                {"noisy": _excess_at_widest(runs), "clean": _excess_at_widest(noiseless)}
            ).dropna()
            worse = against("noiseless runs", means(pair.noisy), means(pair.clean))
            yield Finding("Relative excess error at that peak", runs, holds=above(0), **worse)
        last = means(widest >= 0.9 * runs.entropies.step.max()).estimate()
        yield Finding("Share of runs that peak in the last tenth of training", runs, last, decisive=False)


@claim(
    "C6",
    "Likelihood and model entropy rise together",
    "their rank correlation within a run is positive",
    "curvature_fig3",
    (BASELINE,),
    STUDENT_VARIANTS | LIKELIHOOD,
)
def likelihood_rises_with_entropy(results: Results, family: str) -> Iterator[Finding]:
    for runs in results.students(family):
        entropy = on_grid(runs.entropies, "model_entropy").drop(runs.diverged)
        # Within a run, the likelihood is a falling function of the training error.
        fit = -runs.curves("train_mse").reindex_like(entropy)
        levels, changes = (
            means(pd.Series(rank_correlation(*pair), entropy.index)).estimate()
            for pair in ((fit, entropy), (fit.diff(axis=1), entropy.diff(axis=1)))
        )
        yield Finding("Rank correlation within a run", runs, levels, above(0))
        yield Finding("The same, of the changes between steps", runs, changes, above(0), decisive=False)


def _widest_step(runs: StudentRuns) -> pd.Series:
    return on_grid(runs.entropies, "model_entropy").dropna().idxmax(axis=1)


def _excess_at_widest(runs: StudentRuns) -> pd.Series:
    widest = _widest_step(runs)
    excess = relative_excess(runs.curves("test_mse_clean"), runs.least_error)
    return at_steps(excess[excess.index.isin(widest.index)], widest)


def in_band(entropies: pd.DataFrame, loss_scale: str) -> pd.Series:
    """For each row of one experiment. The paper's 0.003 means something on its own scale only; else 1.5%."""
    volume = entropies["submanifold_volume"]
    top = volume.groupby(entropies["run"]).transform("max")
    return volume >= (top - 0.003 if loss_scale == "mse" else 0.985 * top)
