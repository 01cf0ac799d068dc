"""What the second paper's claims need of some runs. Each function says what they lack, or returns None."""

import pandas as pd

from infocurve.studies.results import StudentRuns

FEWEST_SPECTRA = 3


def steady_targets(runs: StudentRuns) -> str | None:
    """Need the same targets from start to end."""
    if pd.notna(runs.setting["switch_to"]):
        return "It is about runs whose targets stay the same, and these have a training.switch."
    return None


def a_switch(runs: StudentRuns) -> str | None:
    """Need runs that reach their switch from clean targets."""
    if runs.outcomes.switch_step.isna().all():
        return "No run reaches its switch."
    return None


def a_crossing(runs: StudentRuns) -> str | None:
    """Need a noise floor for the training error to cross."""
    floor = runs.steps.teacher_mse
    if floor.isna().all():
        return "Without a teacher or data.sigma, there is no crossing."
    if not runs.outcomes.noise.fillna(1).any() or not floor.any():
        return "Without noise, there is no crossing."
    return None


def enough_steps(runs: StudentRuns) -> str | None:
    """Need most runs to get as far as their crossing, or past their least test error."""
    outcomes = runs.outcomes
    unfinished = outcomes.crossing_step.isna() & (outcomes.test_min_step == outcomes.last_step)
    if unfinished.mean() > 0.5:
        return "Most runs end before they cross, with their test error still falling. Train them for longer."
    if outcomes.crossing_step.isna().all():
        return "No run fits its training rows as well as their noise allows, so none crosses."
    return None


def clean_targets(runs: StudentRuns) -> str | None:
    """Need the test error against the true function."""
    if runs.steps.test_mse_clean.isna().all():
        return "It needs the test error against noiseless targets, which only a teacher gives."
    return None


def eigenvalues(runs: StudentRuns) -> str | None:
    """Need the top of the spectrum."""
    return "It needs eigenvalues. Set the key curvature." if runs.eigenvalues.empty else None


def five_eigenvalues(runs: StudentRuns) -> str | None:
    """Need λ₁ to λ₅ in every run."""
    if runs.eigenvalues.groupby(["run", "step"])["rank"].max().min() < 5:
        return "It needs five eigenvalues. Raise curvature.k."
    return None


def volume_at_the_crossing(runs: StudentRuns) -> str | None:
    """Need the sub-manifold's entropy, also at the steps where the runs cross."""
    entropies, crossings = runs.entropies, runs.outcomes.crossing_step.astype(float).dropna()
    if entropies.submanifold_volume.isna().all():
        return "No eigenvalue is above curvature.threshold, so there are no sharp directions."
    if (entropies.step == entropies.run.map(crossings)).sum() < len(crossings):
        return "It needs the eigenvalues at each run's crossing, where they were not measured."
    return None


def the_whole_spectrum(runs: StudentRuns) -> str | None:
    """Need the Hessian's entropy along training."""
    if runs.entropies.dropna(subset="hessian_entropy").step.nunique() < FEWEST_SPECTRA:
        return f"It needs the whole spectrum. Set curvature.hessian_steps to {FEWEST_SPECTRA} or more."
    return None


THE_STOP = (steady_targets, a_crossing, enough_steps)
