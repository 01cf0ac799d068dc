"""`python -m benchmarks.label_errors DATA_DIR [SEEDS]`: the audit beside its peers, where the truth is known.

`benchmarks.noisy_runs` describes DATA_DIR and the trainings. The true labels stand in for the person who
checks. The exit status says whether the targets are met.
"""

import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from cleanlab.filter import find_label_issues
from cleanlab.rank import get_label_quality_scores
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import log_softmax
from scipy.stats import binomtest, hypergeom
from sklearn.metrics import average_precision_score

import infocurve
from benchmarks.noisy_runs import runs
from infocurve.label_errors.sampling import STRATA, draw, estimate
from infocurve.logs.top_classes import TopClasses
from infocurve.stopping.watch import NoiseWatch, label_wave
from infocurve.storage.parquet import write_table

CHECKS, SAMPLES, CORRECTIONS = 200, 300, 10
RESULTS = Path("results/label_errors")
Run = dict[str, NDArray]


def audited(run: Run) -> infocurve.Audit:
    with tempfile.TemporaryDirectory() as log, warnings.catch_warnings(action="ignore"):
        with infocurve.Recorder(log) as recorder:
            for epoch, logits in enumerate(run["in_batches"]):
                recorder.add(epoch, run["labels"], logits, split="train", ids=np.arange(len(logits)))
        return infocurve.audit(log)


def without_checks(run: Run, found: infocurve.Audit) -> dict[str, float]:
    labels, logits, wrong = run["labels"], run["in_batches"], run["labels"] != run["clean"]
    own = np.eye(logits.shape[2], dtype=bool)[labels]
    margins = logits[:, own] - np.where(own, -np.inf, logits).max(2)

    def precision(suspicion: NDArray) -> float:
        return average_precision_score(wrong, suspicion) if wrong.any() else np.nan

    return {
        "truth": 100 * wrong.mean(),
        "contradicted": 100 * found.rate,
        "cleanlab_rate": 100 * find_label_issues(labels, run["out_of_sample"], n_jobs=1).mean(),
        "ap": precision(found.suspects.sort_values("id")["score"].to_numpy()),
        "ap_aum": max(precision(-margins[: len(margins) // part].mean(0)) for part in (1, 2)),
        "ap_cleanlab": precision(-get_label_quality_scores(labels, run["out_of_sample"])),
    }


def wilson_width(wrong: NDArray) -> float:
    """Return the mean width of Wilson's interval over all simple random samples."""
    chances = hypergeom(len(wrong), wrong.sum(), CHECKS).pmf(np.arange(CHECKS + 1))
    likely = np.flatnonzero(chances > 1e-6)
    return float(
        chances[likely] @ [np.ptp(binomtest(k, CHECKS).proportion_ci(method="wilson")) for k in likely]
    )


def intervals(run: Run, found: infocurve.Audit, seeds: range) -> dict[str, float]:
    """The first sample takes the public way, and must agree with the interval that all are given directly."""
    ranking, wrong = found._checks.ranking, 1.0 * (run["labels"] != run["clean"])
    sizes = np.bincount(ranking.strata, minlength=STRATA)
    samples = [draw(ranking.keys, CHECKS, seed) for seed in seeds]
    estimates = [estimate(sizes, ranking.strata[rows], wrong[rows]) for rows in samples]
    checked = answered(found, run, seeds[0])
    if not (np.isclose(checked.rate, estimates[0].rate) and checked.rate_high <= estimates[0].high):
        raise AssertionError(f"{checked} differs from {estimates[0]}")
    return {
        "covers": np.mean([each.low <= wrong.mean() <= each.high for each in estimates]),
        "of_wilson": np.mean([each.high - each.low for each in estimates]) / wilson_width(wrong.astype(bool)),
    }


def answered(found: infocurve.Audit, run: Run, seed: int) -> infocurve.Audit:
    """Return the audit after a sample that the true labels have answered."""
    sample = found.sample(CHECKS, seed)
    return found.checked(sample.assign(correct_label=run["clean"][sample["id"]]))


def small_fit(run: Run, rows: NDArray) -> NDArray:
    """Return the labels by a softmax with weights for the log-probability, the label, and each pair."""
    labels, log_p = run["labels"], np.log(run["out_of_sample"] + 1e-6, dtype=float)
    classes = log_p.shape[1]

    def logits(weights: NDArray, some: NDArray | slice) -> NDArray:
        pairs = weights[1] * np.eye(classes) + weights[2:].reshape(classes, classes)
        return weights[0] * log_p[some] + pairs[labels[some]]

    def loss(weights: NDArray) -> float:
        log_q = log_softmax(logits(weights, rows), 1)[np.arange(len(rows)), run["clean"][rows]]
        return (weights[:2] @ weights[:2] / 100 + weights[2:] @ weights[2:]) / 2 - log_q.sum()

    return logits(minimize(loss, np.zeros(2 + classes**2), method="L-BFGS-B").x, slice(None)).argmax(1)


def by_cleanlab(run: Run) -> float:
    """Return the share that is wrong once its worst labels are checked.

    Its other issues take the model's class, or are left, whichever turns out better.
    """
    labels, clean, p = run["labels"], run["clean"], run["out_of_sample"]
    unchecked = np.argsort(get_label_quality_scores(labels, p))[CHECKS:]
    replaced = np.where(find_label_issues(labels, p, n_jobs=1), p.argmax(1), labels)
    return min((each != clean)[unchecked].sum() for each in (labels, replaced)) / len(labels)


def corrections(run: Run, found: infocurve.Audit, seeds: range) -> dict[str, float]:
    """Return the percent of labels that are wrong after the same number of checks, by each method."""
    clean, wrong, outcomes = run["clean"], run["labels"] != run["clean"], []
    with warnings.catch_warnings(action="ignore"):
        from_probabilities = infocurve.audit(run["labels"], run["out_of_sample"])
    for seed in seeds[:CORRECTIONS]:
        checked = answered(found, run, seed)
        rows = checked.checks["id"].to_numpy()
        fitted = small_fit(run, rows)
        fitted[rows] = clean[rows]
        unread = checked.suspects["id"][~checked.suspects["id"].isin(rows)]
        outcome = {
            "after_run": 100 * (checked.labels["corrected"] != clean).mean(),
            "after_folds": 100
            * (answered(from_probabilities, run, seed).labels["corrected"] != clean).mean(),
            "after_small_fit": 100 * (fitted != clean).mean(),
            "next_100_told": checked.expected_errors(100),
            "next_100": wrong[unread[:100]].sum(),
            "next_100_unordered": wrong[found.suspects["id"][~found.suspects["id"].isin(rows)][:100]].sum(),
        }
        outcomes.append(outcome)
    return pd.DataFrame(outcomes).mean().to_dict() | {"after_cleanlab": 100 * by_cleanlab(run)}


def stops(run: Run) -> dict[str, float]:
    """Return the points of balanced accuracy that each way to stop loses against the best epoch."""
    if not len(run["accuracy"]):
        return {}
    watch, lost = NoiseWatch(), 100 * (run["accuracy"].max() - run["accuracy"])
    for epoch, logits in enumerate(run["after"]):
        if watch.step is None:
            watch.see(epoch, TopClasses.of(run["labels"], logits))
    return {
        "fired": watch.step is not None,
        "lost_rule": lost[-1 if watch.step is None else watch.step],
        "lost_wave": lost[label_wave((np.diff(run["after"].argmax(2), axis=0) != 0).sum(1))],
        "lost_last": lost[-1],
    }


def main(folder: Path, seeds: int = 3) -> bool:
    rows = []
    for data, noise, seed, run in runs(folder, RESULTS / "runs", range(seeds)):
        found, samples = audited(run), range(seed * SAMPLES, (seed + 1) * SAMPLES)
        row = without_checks(run, found) | intervals(run, found, samples) | corrections(run, found, samples)
        rows.append({"data": data, "noise": noise, "seed": seed} | row | stops(run))
    write_table(table := pd.DataFrame(rows), RESULTS / "label_errors.parquet")
    means = table.drop(columns="seed").groupby(["data", "noise"], sort=False).mean()
    print(means.round(3).to_string())
    real = table[(table["noise"] == "real") | (table["data"] == "CIFAR-10N")]
    behind = (means["after_folds"] - means["after_small_fit"]).max()
    targets = {
        "clean labels stay clean": not table.query("truth == 0")[["after_run", "after_folds"]].any(axis=None),
        f"the corrections are at most {behind:.2f} points behind the small fit, which is under 0.5": behind
        < 0.5,
        f"the least coverage, {means['covers'].min():.1%}, is 93% or more": means["covers"].min() >= 0.93,
        f"on real noise the mean width, {real['of_wilson'].mean():.2f} of Wilson's, is 0.9 or less": (
            real["of_wilson"].mean() <= 0.9
        ),
        f"the largest, {table['of_wilson'].max():.2f}, is under 1.1": table["of_wilson"].max() < 1.1,
    }
    for target, met in targets.items():
        print("met:" if met else "MISSED:", target)
    return all(targets.values())


if __name__ == "__main__":
    sys.exit(not main(Path(sys.argv[1]), *map(int, sys.argv[2:])))
