import numpy as np
import pandas as pd
import pytest
from scipy import stats

from infocurve.studies.bootstrap import Estimate, means, medians, rank_correlation
from infocurve.studies.verdicts import above, below


@pytest.mark.parametrize("runs", [5, 20])
def test_intervals_cover_the_true_mean(runs):
    samples = np.random.default_rng(0).normal(size=(300, runs))
    found = [means(pd.Series(sample)).estimate() for sample in samples]
    assert 0.9 <= np.mean([each.low <= 0 <= each.high for each in found]) <= 0.98


def test_a_means_interval_is_students():
    sample = np.random.default_rng(0).normal(size=30)
    found, expected = means(pd.Series(sample)).estimate(), stats.ttest_1samp(sample, 0).confidence_interval()
    assert (found.low, found.high) == pytest.approx(expected, abs=0.03)


def test_the_top_of_a_flat_curve_is_seldom_found_above_it():
    samples = np.random.default_rng(0).normal(size=(100, 20, 30))
    assert np.mean([means(pd.DataFrame(sample)).largest().low > 0 for sample in samples]) < 0.08


def test_the_same_seeds_are_paired_and_others_are_not():
    sample = pd.Series(np.random.default_rng(0).normal(size=20))
    paired = (means(sample + 0.01) - means(sample)).estimate()
    assert (paired.low, paired.high) == pytest.approx((0.01, 0.01))
    apart = (means(sample + 0.01) - means(sample.rename(lambda seed: seed + 20))).estimate()
    assert apart.low < -0.3 < 0.3 < apart.high


def test_a_median_ignores_an_outlier():
    assert medians(pd.Series([*range(20), 1e9])).estimate().high < 20


def test_rank_correlation_is_spearmans_with_ties_and_gaps():
    rng = np.random.default_rng(0)
    x, y = (
        rng.integers(4, size=30),
        np.where(rng.random((3, 30)) < 0.2, np.nan, rng.integers(9, size=(3, 30))),
    )
    expected = [stats.spearmanr(x, row, nan_policy="omit").statistic for row in y]
    assert rank_correlation(x, y) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("threshold", "estimate", "expected"),
    [
        (above(0), Estimate(2, 1, 3, runs=5), "reproduced"),
        (above(0), Estimate(2, 1, 3, runs=4), "inconclusive"),
        (above(0), Estimate(2, -1, 3, runs=5), "inconclusive"),
        (above(0), Estimate(0, 0, 0, runs=5), "not reproduced"),
        (below(0), Estimate(2, 1, 3, runs=5), "not reproduced"),
        (below(0), Estimate(2, 1, 3, runs=4), "inconclusive"),
        (below(0), Estimate(runs=5), "inconclusive"),
    ],
)
def test_verdicts(threshold, estimate, expected):
    assert threshold.verdict(estimate) == expected
