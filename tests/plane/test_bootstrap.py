import numpy as np
import pytest

from infocurve.plane.bootstrap import with_intervals
from infocurve.plane.chain import chain_joint
from infocurve.plane.coordinates import coordinates


def interval(table):
    return with_intervals(*table.nonzero(), table[table > 0], len(table))


def test_intervals_cover_the_truth_19_times_in_20():
    joint = chain_joint(0.6, classes=3, noise=0.2)
    samples = np.random.default_rng(1).multinomial(2000, joint.ravel(), size=400).reshape(-1, 3, 3)
    points = [interval(table) for table in samples]
    for name, truth in coordinates(joint).items():
        coverage = np.mean([point[f"{name}_low"] <= truth <= point[f"{name}_high"] for point in points])
        assert 0.9 < coverage < 0.985, name


def test_with_many_classes_the_width_is_still_the_spread_between_test_sets():
    joint = chain_joint(1, classes=100, noise=0.4)
    samples = np.random.default_rng(1).multinomial(10_000, joint.ravel(), size=100).reshape(-1, 100, 100)
    point = interval(samples[0])
    width = point["h_pred_given_label_high"] - point["h_pred_given_label_low"]
    assert width == pytest.approx(2 * 1.96 * coordinates(samples)["h_pred_given_label"].std(), rel=0.35)


def test_one_example_has_finite_intervals():
    assert np.isfinite(list(interval(np.array([[0, 1], [0, 0]])).values())).all()
