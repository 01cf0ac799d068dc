import shutil
import tracemalloc
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from scipy.special import softmax
from sklearn.metrics import average_precision_score

from infocurve import InputError, Recorder, audit, plot_plane
from infocurve.label_errors.window import find_window
from infocurve.logs.top_classes import CLASS_COLUMNS, LOG_P_COLUMNS

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.mark.parametrize(
    "settings",
    [
        {"rate": 0},
        {"rate": 0.2},
        {"rate": 0.3, "kind": "pair"},
        {"rate": 0.15, "classes": 2},
        {"rate": 0.1, "classes": 3, "shares": [0.7, 0.2, 0.1]},
        {"rate": 0.3, "classes": 40, "strength": 4},
    ],
    ids=str,
)
def test_the_noise_is_found_although_the_run_ends_by_fitting_it(simulated, tmp_path, settings):
    run = simulated(**settings, examples=6000)
    assert np.mean(run.scores(11).argmax(1) == run.labels) > 0.97
    found = audit(run.record(tmp_path))
    assert found.rate == pytest.approx(run.wrong.mean(), abs=0.025)
    assert (found.rate_low, found.rate_high) == (0, 1)
    assert np.abs(found.transitions - run.transitions).to_numpy().mean() < 0.025
    np.testing.assert_allclose(found.transitions.sum(axis=1), 1)

    suspects = found.suspects
    assert list(suspects) == ["id", "label", "suggested", "score"]
    assert suspects.score.is_monotonic_decreasing and sorted(suspects.id) == list(range(6000))
    assert (suspects.label == run.labels[suspects.id]).all()
    assert (suspects.score > 0).mean() == pytest.approx(found.rate, abs=1e-3)
    if run.wrong.any():
        assert average_precision_score(run.wrong[suspects.id], suspects.score) > 0.8
        assert (suspects.suggested == run.clean[suspects.id])[run.wrong[suspects.id]].mean() > 0.85


def test_difficulty_is_not_taken_for_noise(simulated):
    run = simulated(rate=0, strength=2.3)
    assert np.mean(run.evidence.argmax(1) != run.labels) > 0.13
    found = audit(run.labels, softmax(run.evidence, 1))
    assert found.rate < 0.03 and found.rate_low == 0


def test_neither_the_steps_numbers_nor_the_ids_kind_change_the_result(simulated, tmp_path):
    run = simulated()
    plain = audit(run.record(tmp_path / "plain"))
    names = [f"{n:05}.png" for n in range(3000)]
    other = audit(run.record(tmp_path / "other", ids=names, step=lambda epoch: 47 * (epoch + 1)))
    assert other.rate == pytest.approx(plain.rate)
    assert list(other.suspects.id[:100]) == [names[n] for n in plain.suspects.id[:100]]
    frame = pd.read_parquet(tmp_path / "plain").sample(frac=1, random_state=0)
    assert_frame_equal(audit(frame).suspects, plain.suspects, atol=1e-4)
    assert plot_plane(tmp_path / "plain", noise=plain.transitions).axes


def test_a_pause_is_found_on_a_geometric_schedule_that_starts_untrained():
    steps = np.unique(np.r_[0, np.geomspace(1, 10_000, 36).round()])
    learnt = -0.02 + 0.6 / (1 + (60 / (steps + 1)) ** 2) + 0.4 / (1 + (4000 / (steps + 1)) ** 3)
    pause = steps[find_window(steps, learnt, np.ones(len(steps))).pause]
    assert 150 < pause.min() < pause.max() < 2000


TABLES = {
    "prob.csv": lambda y, p, path: pd.DataFrame(p).add_prefix("prob_").assign(y_true=y).to_csv(path),
    "excel.csv": lambda y, p, path: (
        pd.DataFrame(p).add_prefix("P ").assign(Label=y).to_csv(path, sep=";", decimal=",", index=False)
    ),
    "bare.tsv": lambda y, p, path: (
        pd.DataFrame(p).assign(label=y, y_pred=0).to_csv(path, sep="\t", index=False)
    ),
    "lists.parquet": lambda y, p, path: pd.DataFrame({"y_true": y, "logits": list(np.log(p))}).to_parquet(
        path
    ),
    "lines.jsonl": lambda y, p, path: pd.DataFrame({"y_true": y, "probs": list(p)}).to_json(
        path, orient="records", lines=True
    ),
    "arrays.npz": lambda y, p, path: np.savez(path, labels=y, pred_probs=p),
}


@pytest.mark.parametrize("name", TABLES)
def test_a_table_of_probabilities_gives_what_the_arrays_do(simulated, tmp_path, name):
    run = simulated(examples=1000)
    p = softmax(run.scores(4), 1)
    TABLES[name](run.labels, p, tmp_path / name)
    found, expected = audit(tmp_path / name), audit(run.labels, p)
    assert found.rate == pytest.approx(run.wrong.mean(), abs=0.04)
    assert_frame_equal(found.suspects, expected.suspects, atol=0.01)


def test_classes_may_have_names_and_examples_their_own_ids(simulated):
    run, names = simulated(classes=3), np.array(["Zebra", "sea lion", "猫"])
    p = softmax(run.scores(4), 1)
    table = pd.DataFrame(p, columns=names).assign(truth=names[run.labels], id=np.arange(3000) + 7)
    found = audit(table, columns={"y_true": "truth"})
    expected = audit(run.labels, p, classes=list(names))
    assert_frame_equal(found.suspects, expected.suspects.assign(id=lambda rows: rows.id + 7))
    assert list(found.transitions) == list(names)


def test_a_binary_classifier_may_give_one_probability(simulated):
    run = simulated(classes=2)
    p = softmax(run.scores(4), 1)
    assert audit(pd.DataFrame({"y_true": run.labels, "prob": p[:, 1]})).rate == audit(run.labels, p).rate


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ({"y_true": [1, 2], "probabilities": np.eye(2)}, "one label is '2'"),
        ({"y_true": [0, 1], "y_pred": [0, 1]}, "no scores"),
        ({"guess": [0, 1], "probabilities": np.eye(2)}, "--true-column"),
        ({"y_true": [0, 1, 1], "probabilities": np.eye(2)}, "3 labels, but 2 rows"),
        ({"y_true": [0, 1], "probabilities": [[0.5, 0.2], [0, 1]]}, "add up to 0.7"),
        ({"y_true": [0, 1], "probabilities": [[np.nan, 0.2], [0, 1]]}, "missing or infinite score"),
        ({"y_true": [0, 1], "probabilities": np.eye(2), "id": [3, np.nan]}, "missing value in id"),
        ({"y_true": [0, 1], "probabilities": np.eye(2), "id": [3, 3]}, "repeated ids: 3 occurs 2"),
        ({"y_true": [0, 1], "probabilities": np.eye(2), "step": [3, 4]}, "no id column"),
        ({"y_true": [0, 1], "probabilities": np.eye(2, 100_001)}, "100,000 classes"),
    ],
)
def test_an_unusable_table_is_refused(table, cause):
    with pytest.raises(InputError, match=cause):
        audit(table)


@pytest.mark.parametrize(
    ("ids", "cause"),
    [
        (lambda epoch: None, "no step that was recorded with ids"),
        (lambda epoch: np.arange(60) % 20, "repeated ids at step 0: 0 occurs 3 times"),
        (lambda epoch: np.arange(60) + 60 * epoch, "most are missing from each step"),
        (lambda epoch: np.roll(np.arange(60), epoch), "labels that change between steps"),
    ],
)
def test_ids_that_follow_no_example_are_refused(tmp_path, ids, cause):
    labels = np.arange(60) % 3
    with warnings.catch_warnings(action="ignore"), Recorder(tmp_path) as recorder:
        for epoch in range(4):
            recorder.add(epoch, labels, np.eye(3)[labels], split="train", ids=ids(epoch))
    with pytest.raises(InputError, match=cause):
        audit(tmp_path)


def test_a_loader_that_drops_its_last_batch_costs_a_warning_and_no_example(simulated, tmp_path):
    run = simulated()
    with Recorder(tmp_path) as recorder:
        for epoch in range(8):
            ids = np.random.default_rng(epoch).permutation(3000)[:2900]
            recorder.add(epoch, run.labels[ids], run.scores(epoch)[ids], split="train", ids=ids)
    with pytest.warns(UserWarning, match="ids are missing from some steps: 100 of 3,000"):
        found = audit(tmp_path)
    assert found.suspects.score.count() == 3000
    assert found.rate == pytest.approx(run.wrong.mean(), abs=0.03)


@pytest.mark.parametrize(
    ("settings", "epochs", "doubt"),
    [
        ({}, range(2), "too short"),
        ({}, range(1), "too short"),
        ({}, range(14, 20), "by heart"),
        ({"strength": 0.5}, range(6), "too weak"),
    ],
)
def test_a_run_that_cannot_tell_says_so(simulated, tmp_path, settings, epochs, doubt):
    with pytest.warns(UserWarning) as said:
        found = audit(simulated(**settings).record(tmp_path, epochs))
    assert any(doubt in warning for warning in found.warnings) and len(said) == len(found.warnings)


def test_one_of_several_runs_is_chosen_by_name(simulated, tmp_path):
    for name, rate in (("a", 0.1), ("b", 0.3)):
        simulated(rate).record(tmp_path, range(6), run=name)
    with pytest.raises(InputError, match=r"several runs .*'a', 'b'.*--run"):
        audit(tmp_path)
    assert audit(tmp_path, run="b").rate == pytest.approx(0.3, abs=0.04)


def test_a_stored_log_with_ids_opens_and_continues(tmp_path):
    log = shutil.copytree(Path(__file__).parents[1] / "formats/recorder_ids_v1", tmp_path / "log")
    with Recorder(log) as recorder:
        recorder.add(2, [0, 0, 1, 1, 1, 0], np.eye(2)[[0, 0, 1, 1, 1, 1]], split="train", ids=list("abcdef"))
    with pytest.warns(UserWarning):
        assert audit(log).suspects.iloc[0, :3].tolist() == ["f", 0, 1]


@pytest.mark.real_data
def test_published_probabilities_show_few_errors_in_cifar_10s_test_set(real_data):
    """Northcutt, Athalye and Mueller (2021) had people confirm 0.54%. The model itself errs on 7%."""
    assert audit(real_data / "predictions/cifar10_probabilities.npz").rate < 0.01


def test_every_way_to_name_the_classes_and_the_rows_gives_one_audit(simulated):
    run, names = simulated(classes=3, examples=600), ["c", "a", "b"]
    p, index = softmax(run.evidence, 1), pd.RangeIndex(1000, 1600)
    expected = audit(run.labels, p, classes=names).suspects
    for labels, probabilities, classes in (
        (run.labels, p, {"a": 1, "b": 2, "c": 0}),
        (run.labels, pd.DataFrame(p)[[2, 0, 1]], {2: "b", 0: "c", 1: "a"}),
        (np.array(names)[run.labels], p, names),
        (run.labels, pd.DataFrame(p, columns=names)[["a", "b", "c"]], names),
    ):
        assert_frame_equal(audit(labels, probabilities, classes=classes).suspects, expected, atol=1e-4)
    found = audit(pd.Series(run.labels, index), p, classes=names).suspects
    assert_frame_equal(found, expected.assign(id=expected["id"] + 1000))
    with pytest.raises(InputError, match="different indexes"):
        audit(pd.Series(run.labels), pd.DataFrame(p).sample(frac=1, random_state=0))
    with pytest.raises(InputError, match="classes must list"):
        audit(run.labels, p, classes="abc")


@pytest.mark.parametrize("ids", [[2**63, 2**63 + 1], [1, 2**63], [1, 2**70]])
def test_ids_too_large_to_keep_are_refused(tmp_path, ids):
    with pytest.raises(InputError, match="too large"), Recorder(tmp_path) as recorder:
        recorder.add(0, [0, 1], np.eye(2), split="train", ids=ids)


def test_a_consistent_mistake_is_never_denied(simulated):
    run = simulated(rate=0, classes=4)
    labels = np.where((run.clean == 0) & (run.evidence[:, 1] > -1), 1, run.clean)
    found = audit(labels, softmax(3 * np.eye(4)[labels] + np.random.default_rng(0).normal(size=(3000, 4)), 1))
    assert found.rate < 0.02 < 0.1 < np.mean(labels != run.clean) < found.rate_high
    assert str(found).startswith("It takes checks to tell how many of 3,000") and "audit.sample(200)" in str(
        found
    )


@pytest.mark.parametrize("kind", [np.float16, np.float32])
def test_equal_scores_give_the_label_no_favour(simulated, kind):
    run = simulated(rate=0.1, classes=6, strength=5)
    p = np.where(np.eye(6)[run.clean], 0.9, 0.02).astype(kind)
    assert audit(run.labels, p).rate == pytest.approx(run.wrong.mean(), abs=0.005)


@pytest.mark.parametrize(
    "classes", [[-1, 1], [1, 0], [27, 3], [0.5, 2.5], [True, False], ["b", "a"], ["1", "0"]]
)
@pytest.mark.parametrize("form", [np.array, list, pd.array, pd.Categorical, pd.Index, tuple])
def test_labels_may_be_any_classes_in_any_container(simulated, classes, form):
    run = simulated(classes=2, examples=300)
    p, labels = softmax(run.evidence, 1), [classes[each] for each in run.labels]
    found = audit(form(labels), p, classes=np.array(classes)).suspects
    assert found.sort_values("id")["label"].tolist() == labels
    assert found["id"].equals(audit(run.labels, p).suspects["id"])


def test_signs_and_one_logit_need_no_names(simulated):
    run = simulated(classes=2)
    found = audit(2 * run.labels - 1, run.evidence[:, 1] - run.evidence[:, 0])
    assert_frame_equal(found.suspects, audit(run.labels, run.evidence, classes=[-1, 1]).suspects, atol=1e-4)


def test_tokens_are_audited_under_their_sentences_and_places(simulated, tmp_path):
    run = simulated(examples=1000)
    p, ends = softmax(run.scores(4), 1), [0, 3, 3, 500]
    expected = audit(run.labels, p).suspects
    ragged = audit([part.tolist() for part in np.split(run.labels, ends)], np.split(p, ends)).suspects
    assert [[0, *ends][int(s)] + int(t) for s, t in ragged["id"].str.split(":")[:50]] == [
        *expected["id"][:50]
    ]
    labels, scores = np.full((100, 12), -100), np.zeros((100, 12, 5))
    labels[:, :10], scores[:, :10] = run.labels.reshape(100, 10), p.reshape(100, 10, 5)
    with Recorder(tmp_path) as recorder:
        recorder.add(0, labels, scores, split="train", ids=np.arange(100))
    with warnings.catch_warnings(action="ignore"):
        for found in audit(labels, scores), audit(tmp_path):
            assert [*found.suspects["id"][:50]] == [f"{n // 10}:{n % 10}" for n in expected["id"][:50]]
    with pytest.raises(InputError, match="sequence 1 has labels of shape"):
        audit([[0], [1]], [p[:1], p[:2]])


def test_a_recorder_takes_names_and_one_logit(simulated, tmp_path):
    run, names = simulated(classes=2), np.array(["spam", "ham"])
    with Recorder(tmp_path / "one", classes=names) as recorder:
        for epoch in range(8):
            logit = np.diff(run.scores(epoch))
            # Some batches then hold only logits that could be probabilities.
            for ids in np.array_split(np.argsort(logit[:, 0]), 60):
                recorder.add(epoch, names[run.labels[ids]], logit[ids], split="train", ids=ids)
    expected = audit(run.record(tmp_path / "two", range(8)), classes=names).suspects
    assert_frame_equal(audit(tmp_path / "one").suspects, expected, atol=1e-3)


def test_a_rare_class_is_neither_condemned_nor_called_weak(simulated):
    run = simulated(rate=0.01, classes=2, examples=20_000, strength=6, shares=[0.99, 0.01])
    assert audit(run.labels, softmax(run.evidence, 1)).rate == pytest.approx(0.01, abs=0.003)
    rare = simulated(rate=0, classes=2, shares=[0.95, 0.05]).labels
    with pytest.warns(UserWarning, match="hardly ever predicts class 1"):
        found = audit(rare, np.random.default_rng(0).uniform(0.04, 0.06, 3000))
    assert found.rate_low == 0 and not len(found.suspects.query("score > 0 and label == 1"))


@pytest.mark.parametrize(("size", "logit"), [(60, -np.inf), (1, -np.inf), (8, -12), (400, -4)])
@pytest.mark.parametrize("recorded", [False, True])
def test_a_class_that_the_model_gives_no_chance_is_not_judged(simulated, tmp_path, size, logit, recorded):
    run = simulated(rate=0.05, classes=3, examples=2000)
    clean, labels = (np.r_[each, [3] * size] for each in (run.clean, run.labels))
    p = softmax(np.c_[run.evidence, np.full(2000, logit)], 1)[np.arange(2000 + size) % 2000]
    with Recorder(tmp_path) as recorder:
        for epoch in range(6 * recorded):
            recorder.add(epoch, labels, p, split="train", ids=np.arange(len(p)))
    with pytest.warns(UserWarning) as said:
        found = audit(tmp_path) if recorded else audit(labels, p)
    assert any("hardly ever predicts class 3" in str(each.message) for each in said)
    assert (found.suspects["label"][-size:] == 3).all() and (found.suspects["score"][-size:] < 0).all()
    sample = found.sample()
    checked = found.checked(sample.assign(correct_label=clean[sample["id"]]))
    assert 3 not in set(checked.suspects["label"][:50]) and (checked.labels["corrected"][-size:] == 3).all()


def test_a_hundred_thousand_classes_need_no_square_table(tmp_path):
    random = np.random.default_rng(0)
    clean = random.integers(99_990, 100_000, size=2000)
    labels = np.where(np.arange(2000) < 200, random.integers(99_990, size=2000), clean)
    right = (labels == clean)[:, None]
    log = pd.DataFrame({"id": range(2000), "y_true": labels, "y_pred": clean})
    log[CLASS_COLUMNS[1:]] = np.where(right, [1, 2, 3], np.c_[clean, [1] * 2000, [2] * 2000])
    log[LOG_P_COLUMNS] = np.where(right, [-0.01, -8, -9, -12], [-12, -0.01, -8, -9])
    found = audit(log)
    assert found.rate == pytest.approx(0.1, abs=0.01) and set(found.suspects["id"][:200]) == set(range(200))
    sample = found.sample()
    checked = found.checked(sample.assign(correct_label=clean[sample["id"]]))
    assert (checked.labels["corrected"] == clean).mean() > 0.97
    assert checked.confusions.groupby("class")["probability"].sum().to_numpy() == pytest.approx(1)


def test_a_wide_array_is_not_copied():
    scores = np.random.default_rng(0).standard_normal((10_000, 1000), np.float32)
    tracemalloc.start()
    with warnings.catch_warnings(action="ignore"):
        audit(scores.argmax(1), scores)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.75 * scores.nbytes
