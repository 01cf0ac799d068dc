"""C4, C5 and C6: where the sub-manifold's entropy and the whole model's peak."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from infocurve.plotting.style import BLUE, RED, footnote, headline, legend_above, styled
from infocurve.studies.aggregates import Aggregates, median_curve
from infocurve.studies.bootstrap import Estimate, means, medians, rank_correlation
from infocurve.studies.choices import at_steps, relative_excess
from infocurve.studies.curvature.crossing import STUDENT_READINGS
from infocurve.studies.results import PRIMARY, Reading, Results, StudentRuns, on_grid
from infocurve.studies.verdicts import Claim, Finding, above, against
from infocurve.studies.worlds import Random, Trial, World, signs, wobble

BASELINE, NOISELESS = "teacher_baseline", "teacher_noiseless"
FITTED, FITTED_NOISELESS = "teacher_fitted", "teacher_fitted_noiseless"
BAND_READINGS = STUDENT_READINGS | {
    "the log-likelihood's scale": "teacher_likelihood",
    "the Fisher matrix": "teacher_fisher",
}
_WIDTH_READINGS = (
    Reading("the Fisher matrix", model_entropy="model_entropy"),
    Reading("1,500 steps", {FITTED: BASELINE, FITTED_NOISELESS: NOISELESS}),
)


def banded(runs: StudentRuns) -> pd.DataFrame:
    return runs.entropies.assign(in_band=in_band(runs.entropies, runs.setting["loss_scale"]))


def _crossing_by_chance(runs: StudentRuns, odds: pd.DataFrame, random: Random) -> StudentRuns:
    """Each run crosses at a step drawn with these odds (runs, steps)."""
    drawn = pd.DataFrame(np.log(odds + 1e-12) + random.gumbel(size=odds.shape)).idxmax(axis=1)
    return replace(runs, outcomes=runs.outcomes.assign(crossing_step=drawn))


@partial(World, description="the real entropies, with four crossings in five put inside the band")
def in_the_band(trial: Trial, family: str, random: Random) -> list[StudentRuns]:
    made = []
    for runs in trial.students(family):
        inside = on_grid(banded(runs), "in_band")
        hits = random.random((len(inside), 1)) < 0.8
        made.append(_crossing_by_chance(runs, (inside == hits).astype(float), random))
    return made


@partial(World, description="the real entropies, with each crossing at a random step")
def anywhere(trial: Trial, family: str, random: Random) -> list[StudentRuns]:
    return [
        _crossing_by_chance(runs, on_grid(runs.entropies, "run") * 0 + 1, random)
        for runs in trial.students(family)
    ]


def _early_peaks(results: Results, family: str) -> Iterator[Finding]:
    for runs in results.students(family):
        peak = on_grid(runs.entropies, "submanifold_volume").dropna(how="all").idxmax(axis=1)
        early = means(peak <= 0.1 * runs.entropies.step.max()).estimate()
        yield Finding("Share of runs that peak in the first tenth of training", runs, early)


@partial(
    Claim,
    name="C4",
    statement="Sub-manifold entropy peaks at the crossing",
    gist="the sharp directions are widest at that stopping point",
    paper_says="Measured along its few sharp directions alone, the loss's basin is widest at the crossing.",
    holds_when="the crossing falls in the band around that maximum more often than any other step does",
    hinges_on="Single runs can show the paper's picture, even where crossings hit the band only by chance.",
    figure="curvature_fig3",
    companion="curvature_fig3_readings",
    families=(BASELINE,),
    truth=in_the_band,
    placebos=(anywhere,),
    readings=tuple(Reading(name, {BASELINE: other}) for name, other in BAND_READINGS.items()),
    beside=_early_peaks,
)
def submanifold_peaks_at_crossing(results: Results, family: str) -> Iterator[Finding]:
    for runs in results.students(family):
        entropies = banded(runs)
        chance = on_grid(entropies, "in_band").mean(axis=1).drop(runs.diverged)
        inside = at_crossing(runs, entropies).in_band.reindex(chance.index, fill_value=False)
        hits = against("all steps inside it", means(inside), means(chance))
        yield Finding("Share of runs that cross inside the band", runs, holds=above(0), **hits)


def at_crossing(runs: StudentRuns, table: pd.DataFrame) -> pd.DataFrame:
    return table[table.step == table.run.map(runs.outcomes.crossing_step.astype(float))].set_index("run")


def _following(runs: StudentRuns, trend: pd.DataFrame, random: Random) -> StudentRuns:
    """The same runs, whose model entropy has its real range and wobble, but the ranks of `trend`."""
    real = _model_entropy(runs, PRIMARY)
    if real.empty:
        return runs
    ranks = trend.reindex_like(real).rank(axis=1, pct=True)
    made = ranks * np.ptp(real.to_numpy(), axis=1, keepdims=True) + wobble(real.to_numpy(), random)
    return _with_entropy(runs, made)


def _with_entropy(runs: StudentRuns, curves: pd.DataFrame) -> StudentRuns:
    return replace(
        runs,
        entropies=curves.reset_index().melt("run", value_name=PRIMARY.model_entropy).astype({"step": int}),
    )


@partial(
    World,
    description="entropies of the real range and wobble that grow with the fit; without noise, no"
    " overfitting",
)
def widening(trial: Trial, family: str, random: Random) -> list[StudentRuns]:
    made = [_following(runs, -runs.curves("train_mse"), random) for runs in trial.students(family)]
    if family == FITTED_NOISELESS:
        made = [
            replace(
                runs,
                steps=runs.steps.assign(test_mse_clean=runs.steps.groupby("run").test_mse_clean.cummin()),
            )
            for runs in made
        ]
    return made


@partial(World, description="entropies that peak where the test error is least")
def widest_is_best(trial: Trial, family: str, random: Random) -> list[StudentRuns]:
    return [_following(runs, -runs.curves("test_mse_clean"), random) for runs in trial.students(family)]


@partial(World, description="growing entropies, where noiseless runs overfit as much as noisy ones")
def noise_is_irrelevant(trial: Trial, family: str, _: Random) -> list[StudentRuns]:
    # The control is the noisy runs again, drawn anew.
    source = trial if family == FITTED else Trial(trial.real, trial.number + 10**6)
    return source.runs(widening, FITTED)


@partial(World, description="the real entropies, each turned upside down or not by the toss of a coin")
def trendless(trial: Trial, family: str, random: Random) -> list[StudentRuns]:
    found = [(runs, _model_entropy(runs, PRIMARY)) for runs in trial.students(family)]
    return [_with_entropy(runs, curves * signs(len(curves), random)) for runs, curves in found]


def _how_fitted(results: Results, family: str) -> Iterator[Finding]:
    for runs in results.students(family):
        last = runs.curves("train_mse").iloc[:, -1] / runs.outcomes.noise
        yield Finding("Final training error over the noise variance, median", runs, medians(last).estimate())
        late = _widest_step(runs, results.reading) >= 0.9 * runs.entropies.step.max()
        yield Finding("Share of runs that peak in the last tenth of training", runs, means(late).estimate())


@partial(
    Claim,
    name="C5",
    statement="The widest point overfits, only under noise",
    gist="under noise, the widest point of all overfits",
    paper_says="Measured over all directions, the widest point of the loss is an overfitted one, unless"
    " the data has no noise. The paper argues this, and does not measure it.",
    holds_when="trained until the rows are fitted, the Hessian's entropy mostly peaks after the test"
    " minimum, at a larger excess error than without noise",
    hinges_on="Which matrix gives the entropy, and how long training goes on.",
    figure="model_entropy",
    families=(FITTED,),
    truth=widening,
    placebos=(widest_is_best, noise_is_irrelevant),
    readings=_WIDTH_READINGS,
    beside=_how_fitted,
)
def widest_point_overfits(results: Results, family: str) -> Iterator[Finding]:
    for runs, noiseless in zip(results.students(family), results.students(FITTED_NOISELESS), strict=False):
        widest = _widest_step(runs, results.reading)
        # The entropy is measured far less often than the error: its next step after the minimum is no later.
        steps = _model_entropy(runs, results.reading).columns
        least = runs.outcomes.test_min_step[widest.index].astype(float)
        late = means(pd.Series(steps.searchsorted(widest) > steps.searchsorted(least), widest.index))
        measure = "Share of runs whose model entropy peaks after the test minimum"
        yield Finding(measure, runs, late.estimate(), above(0.5))
        both = {"noisy": runs, "clean": noiseless}
        pair = pd.DataFrame(
            {name: _excess_at_widest(each, results.reading) for name, each in both.items()}
        ).dropna()
        worse = against("noiseless runs", means(pair.noisy), means(pair.clean))
        yield Finding("Relative excess error at that peak", runs, holds=above(0), **worse)


def _step_by_step(results: Results, family: str) -> Iterator[Finding]:
    for runs in results.students(family):
        changes = _correlation(*(curves.diff(axis=1) for curves in _fit_and_entropy(runs, results.reading)))
        yield Finding("The same, of the changes between steps", runs, changes, above(0))


@partial(
    Claim,
    name="C6",
    statement="Likelihood and model entropy rise together",
    gist="a better fit comes with a wider basin",
    paper_says="The better a network fits its data, the wider the basin it is in: the two don't compete."
    " The paper argues this, and does not measure it.",
    holds_when="trained until the rows are fitted, their rank correlation within a run is positive",
    hinges_on="Which matrix gives the entropy, and how long training goes on.",
    figure="model_entropy",
    families=(FITTED,),
    truth=widening,
    placebos=(trendless,),
    readings=_WIDTH_READINGS,
    beside=_step_by_step,
)
def likelihood_rises_with_entropy(results: Results, family: str) -> Iterator[Finding]:
    for runs in results.students(family):
        levels = _correlation(*_fit_and_entropy(runs, results.reading))
        yield Finding("Rank correlation within a run", runs, levels, above(0))


def _model_entropy(runs: StudentRuns, reading: Reading) -> pd.DataFrame:
    """At the steps where it was measured, for the runs that never diverged."""
    curves = on_grid(runs.entropies, reading.model_entropy).drop(runs.diverged, errors="ignore")
    return curves.dropna(axis=1, how="all").dropna(how="all")


def _fit_and_entropy(runs: StudentRuns, reading: Reading) -> tuple[pd.DataFrame, pd.DataFrame]:
    entropy = _model_entropy(runs, reading)
    # Within a run, the likelihood is a falling function of the training error.
    return -runs.curves("train_mse").reindex_like(entropy), entropy


def _correlation(fit: pd.DataFrame, entropy: pd.DataFrame) -> Estimate:
    return means(pd.Series(rank_correlation(fit, entropy), entropy.index)).estimate()


def _widest_step(runs: StudentRuns, reading: Reading) -> pd.Series:
    entropy = _model_entropy(runs, reading)
    return entropy.idxmax(axis=1) if len(entropy) else pd.Series(dtype=float)


def _excess_at_widest(runs: StudentRuns, reading: Reading) -> pd.Series:
    widest = _widest_step(runs, reading)
    excess = relative_excess(runs.curves("test_mse_clean"), runs.least_error)
    return at_steps(excess[excess.index.isin(widest.index)], widest)


def in_band(entropies: pd.DataFrame, loss_scale: str) -> pd.Series:
    """For each row of one experiment. The paper's 0.003 means something on its own scale only; else 1.5%."""
    volume = entropies["submanifold_volume"]
    top = volume.groupby(entropies["run"]).transform("max")
    return volume >= (top - 0.003 if loss_scale == "mse" else 0.985 * top)


_PANELS = {
    "test_mse_clean": "clean test error / the run's least",
    "hessian_entropy": "Hessian entropy, since step 0",
    "model_entropy": "Fisher entropy, since step 0",
}
_TARGETS = {FITTED: ("noisy targets", RED), FITTED_NOISELESS: ("clean targets", BLUE)}


def entropy_figure(aggregates: Aggregates) -> pd.DataFrame:
    """The paper has no figure for C5 and C6. A row for each `panel`, `series` and step."""
    results, curves = Results(aggregates.tables), []
    for family in _TARGETS:
        for runs in results.students(family):
            panels = {"test_mse_clean": relative_excess(runs.curves("test_mse_clean"), runs.least_error) + 1}
            for column in list(_PANELS)[1:]:
                entropy = _model_entropy(runs, Reading("", model_entropy=column))
                panels[column] = entropy - entropy.to_numpy()[:, :1]
            for panel, values in panels.items():
                curve = median_curve(values.reset_index().melt("run").astype({"step": int}), "step")
                curves.append(curve.assign(panel=panel, series=family, caveat=runs.setting["caveat"]))
    columns = ["panel", "series", "step", "value", "value_low", "value_high", "runs", "caveat"]
    return pd.concat(curves, ignore_index=True)[columns] if curves else pd.DataFrame(columns=columns)


@styled()
def draw_entropies(table: pd.DataFrame) -> Figure:
    figure = Figure(figsize=(9.6, 3.5))
    for axes, (panel, label) in zip(figure.subplots(1, 3), _PANELS.items(), strict=True):
        for family, curve in table[table.panel == panel].groupby("series"):
            name, colour = _TARGETS[str(family)]
            axes.plot(curve.step, curve.value, color=colour, label=name)
            axes.fill_between(curve.step, curve.value_low, curve.value_high, color=colour, alpha=0.15, lw=0)
        axes.set(xlabel="step", ylabel=label)
        axes.locator_params("x", nbins=4)
    figure.axes[0].set_yscale("log")
    headline(
        figure.axes[0], "Trained until the rows are fitted", "; ".join(filter(None, table.caveat.unique()))
    )
    legend_above(figure)
    footnote(
        figure, "Medians over runs; bands hold the middle half. Entropies are in nats, and higher is wider."
    )
    return figure
