"""The corrections that are learnt from checks, against the truth and against what Bayes' rule would give."""

import tracemalloc
import warnings

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.datasets import load_digits
from sklearn.metrics import average_precision_score
from sklearn.model_selection import cross_val_predict
from sklearn.naive_bayes import GaussianNB
from sklearn.tree import DecisionTreeClassifier

from infocurve import audit
from infocurve.label_errors.noise import floored_log, mean_log_p
from infocurve.logs.top_classes import TopClasses


def checked(found, clean, size=200, seed=0):
    sample = found.sample(size, seed)
    return found.checked(sample.assign(correct_label=clean[sample["id"]]))


@pytest.mark.parametrize(
    "settings", [{}, {"kind": "pair", "rate": 0.3}, {"classes": 2}, {"classes": 40}], ids=str
)
def test_the_corrections_come_near_those_of_one_who_knows_the_noise(simulated, settings):
    run = simulated(**settings, strength=2.5)
    best = (softmax(run.evidence, 1) * run.transitions[:, run.labels].T).argmax(1)
    with warnings.catch_warnings(action="ignore"):
        found = checked(audit(run.labels, softmax(run.scores(4), 1)), run.clean)
    assert np.mean(found.labels["corrected"] != run.clean) < np.mean(best != run.clean) + 0.02


def test_a_mistake_that_the_model_has_learnt_is_corrected_and_ranked_by_the_checks():
    """Most of what is labelled 0 is a 1 that looks a little like a 2. The model agrees with the labels."""
    random = np.random.default_rng(0)
    labels = random.integers(3, size=3000)
    clean = np.where((labels == 0) & (random.random(3000) < 0.7), 1, labels)
    wrong = labels != clean
    logits = 5 * np.eye(3)[labels] + 0.5 * random.normal(size=(3000, 3)) + np.outer(wrong, [0, 0, 2])
    with warnings.catch_warnings(action="ignore"):
        found = checked(audit(labels, logits), clean)
    assert np.mean(found.labels["corrected"] != clean) < 0.2 * wrong.mean()
    unread = found.suspects[~found.suspects["id"].isin(found.checks["id"])]
    assert found.suspects["score"].is_monotonic_decreasing and (unread["suggested"][:300] == 1).all()
    assert average_precision_score(wrong[unread["id"]], unread["score"]) > 0.95


@pytest.mark.parametrize("model", [DecisionTreeClassifier(random_state=0), GaussianNB()], ids=str)
def test_clean_labels_stay_clean_under_a_model_that_is_sure_and_wrong(model):
    x, y = load_digits(return_X_y=True)
    found = audit(y, cross_val_predict(model, x, y, method="predict_proba"))
    assert found.rate_low == 0 and "It takes checks" in found.summary()
    for size in 12, 50, 200:
        assert (checked(found, y, size).labels["corrected"] == y).all()


def test_reading_the_reordered_suspects_teaches_the_fit_and_rows_picked_for_being_wrong_do_not(simulated):
    run = simulated()
    found = checked(audit(run.labels, softmax(run.scores(4), 1)), run.clean, 30)
    unread = found.suspects[~found.suspects["id"].isin(found.checks["id"])]
    picked = unread[run.wrong[unread["id"]]].tail(100)
    for rows, teaches in (unread.head(100), True), (picked, False):
        after = found.checked(rows.assign(correct_label=run.clean[rows["id"]]))
        before, now = (each.suspects.set_index("id")["score"] for each in (found, after))
        assert (now[unread["id"].iloc[200]] != before[unread["id"].iloc[200]]) == teaches


def test_the_mean_log_probability_of_a_class_that_is_not_listed_is_that_of_its_share_of_the_rest():
    random = np.random.default_rng(0)
    labels, p = random.integers(5, size=50), random.dirichlet(np.ones(5), (3, 50))
    rows = random.permutation(50)
    steps = [(rows, TopClasses.of(labels[rows], each[rows])) for each in p]
    # Of five classes four are listed, so the rest is exactly the fifth.
    found = mean_log_p(np.tile(np.arange(5), (50, 1)), steps, 5)
    np.testing.assert_allclose(found[:, :5], floored_log(p, 5).mean(0), atol=0.01)


def test_a_recorded_run_corrects_about_as_well_as_its_best_epoch(simulated, tmp_path):
    run = simulated(strength=2.5)
    recorded, best = audit(run.record(tmp_path)), audit(run.labels, softmax(run.scores(4), 1))
    left = [np.mean(checked(each, run.clean).labels["corrected"] != run.clean) for each in (recorded, best)]
    assert left[0] < left[1] + 0.005


def test_a_thousand_classes_are_corrected_without_a_table_of_examples_by_classes():
    random = np.random.default_rng(0)
    clean = random.integers(1000, size=20_000)
    labels = np.where(random.random(20_000) < 0.2, random.integers(1000, size=20_000), clean)
    logits = random.standard_normal((20_000, 1000), np.float32)
    logits[np.arange(20_000), clean] += 4.5
    with warnings.catch_warnings(action="ignore"):
        found = audit(labels, 2 * logits)
    tracemalloc.start()
    corrected = checked(found, clean).labels["corrected"]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.mean(corrected != clean) < 0.04 and peak < logits.nbytes / 2
