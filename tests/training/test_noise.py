import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats

from infocurve import InputError
from infocurve.data.synthetic import spirals
from infocurve.pipeline.standalone import NAME, classifier_block, plan_of
from infocurve.training.loop.blocks import Runtime
from infocurve.training.loop.classifiers import train_classifiers
from infocurve.training.recipes.noise import Instance, Matched, Matrix, Pair
from infocurve.training.trained import load_model

DATASET = spirals(3, 30_000, 9_000)
MATRIX = np.array([[0.6, 0.4, 0], [0, 1, 0], [0.25, 0.05, 0.7]])
SPIRALS = {"data": {"kind": "spirals"}, "model": {"kind": "mlp", "hidden": [64, 64]}}


def assert_drawn_from(noise, expected):
    labels = noise.draw(DATASET, range(4, 6))
    for clean, given in (DATASET.y_train, labels.train[1]), (DATASET.y_test, labels.test[1]):
        counts = pd.crosstab(clean, given).to_numpy()
        size = counts.sum(axis=1, keepdims=True)
        assert (np.abs(counts / size - expected) <= 4 * np.sqrt(expected * (1 - expected) / size)).all()
    assert labels.rate == pytest.approx(1 - expected.diagonal().mean())
    assert labels.train[1].tolist() == noise.draw(DATASET, [5]).train[0].tolist() != labels.train[0].tolist()
    np.testing.assert_allclose(noise.transition(DATASET), expected)


def test_pair_noise_goes_to_the_next_class():
    assert_drawn_from(Pair(kind="pair", rate=0.3), np.array([[0.7, 0.3, 0], [0, 0.7, 0.3], [0.3, 0, 0.7]]))


def test_a_matrix_is_realised_within_sampling_error(tmp_path):
    np.savetxt(tmp_path / "T.csv", MATRIX, delimiter=",")
    assert_drawn_from(Matrix(kind="matrix", path=tmp_path / "T.csv"), MATRIX)


def test_matched_noise_is_symmetric_at_the_files_rate(tmp_path):
    np.save(tmp_path / "y.npy", (DATASET.y_train + (np.arange(30_000) < 6_000)) % 3)
    assert_drawn_from(Matched(kind="matched", path=tmp_path / "y.npy"), 0.1 + 0.7 * np.eye(3))


def test_instance_noise_has_its_rate_and_follows_the_input_alike_in_training_and_test():
    dataset = spirals(3, 30_000, 9_000)
    for x in dataset.x_train, dataset.x_test:
        x[:] = 1e4 * np.sign(x[:, :1])  # two inputs, so far out that each has one wrong class
    labels, mistakes = Instance(kind="instance", rate=0.2).draw(dataset, [0]), set()
    for x, clean, (given,) in [
        (dataset.x_train, dataset.y_train, labels.train),
        (dataset.x_test, dataset.y_test, labels.test),
    ]:
        wrong = given != clean
        assert stats.binomtest(wrong.sum(), len(x), labels.rate).pvalue > 1e-3
        mistakes |= set(zip(x[wrong, 0], clean[wrong], given[wrong], strict=True))
    assert len(mistakes) == len({(clean, given) for _, clean, given in mistakes}) == 6


@pytest.mark.parametrize("rate", [0.02, 0.4, 0.95])
def test_instance_noise_reports_the_share_that_it_makes_wrong(rate):
    labels = Instance(kind="instance", rate=rate).draw(DATASET, range(3))
    assert labels.rate == pytest.approx((labels.train != DATASET.y_train).mean(), abs=0.005)
    assert (labels.rate == rate) == (rate == 0.4)


def test_the_log_has_the_realised_table_and_the_memorised_labels(tmp_path):
    dataset, training = spirals(3, 50, 30), {"epochs": 300, "rate": 0.01, "validation": 0.2}
    dataset.save(tmp_path / "data.npz")
    block = classifier_block(
        "0-1", "pair-0.4", **SPIRALS, training=training, noise={"kind": "pair", "rate": 0.4}
    )
    files = [tmp_path / f"{name}.parquet" for name in ("predictions", "losses", "weights", "transitions")]
    train_classifiers(block, tmp_path / "data.npz", {file.stem: file for file in files}, Runtime())
    log, cells = pd.read_parquet(files[0]).query("run == 1 and step == 0"), pd.read_parquet(files[3])
    assert (set(cells.noise), set(cells.noise_kind), set(log.noise_kind)) == ({0.4}, {"pair"}, {"pair"})
    cells = cells.query("run == 1").set_index(["part", "y_clean", "y_true"])
    assert cells.loc["test", "count"].to_dict() == log.value_counts(["y_clean", "y_true"]).to_dict()
    given = block.noise.draw(dataset, [1]).train[0, :40]
    predicted = load_model(tmp_path, run=1)(torch.from_numpy(dataset.x_train[:40])).argmax(1).numpy()
    memorised = ((predicted == given) & (given != dataset.y_train[:40])).sum()
    assert cells.loc["train"].sum(numeric_only=True)[["count", "memorised"]].tolist() == [40, memorised]
    assert memorised > 5


def test_symmetric_noise_keeps_its_folder_and_the_others_are_named(tmp_path):
    (file := tmp_path / "my labels.csv").touch()
    noise = [
        {"kind": "pair", "rate": 0.2},
        {"kind": "symmetric", "rate": 0.2},
        0.2,
        {"kind": "labels", "path": file, "column": "worst"},
    ]
    plan = plan_of(**SPIRALS, noise=noise)
    assert list(plan.classifiers[NAME].levels) == ["0.2", "pair-0.2", "labels-my-labels-worst"]
    assert [plan.named_files(NAME, level) for level in ("0.2", "labels-my-labels-worst")] == [[], [file]]


@pytest.mark.parametrize(
    ("noise", "message"),
    [
        ([0, {"kind": "pairs", "rate": 0.1}], "noise.kind must be one of"),
        ([0, {"kind": "pair", "rat": 0.1}], "noise.rat is unknown. Did you mean rate"),
        ({"kind": "pair", "rate": 1.1}, "noise.rate must be less than 1"),
        ({"kind": "matrix", "path": "absent.csv"}, "noise.path must be a file that exists"),
        ({"rate": 0.1}, "noise needs a `kind`"),
    ],
)
def test_a_mistaken_level_is_told_by_its_key(noise, message):
    with pytest.raises(InputError, match=message):
        plan_of(**SPIRALS, noise=noise)
