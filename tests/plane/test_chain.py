import numpy as np
import pytest
from numpy.linalg import matrix_power
from numpy.testing import assert_allclose

from infocurve.plane import chain


def conditional(n, classes, alpha):
    """P(ŷ | ỹ) after n steps, by running each label's chain from the first class."""
    return np.array([matrix_power(chain.transition_matrix(y, classes, alpha), n)[0] for y in range(classes)])


@pytest.mark.parametrize("n", [0, 1, 7])
def test_the_transition_matrices_walk_the_segment(n):
    assert_allclose(chain.chain_joint(chain.chain_time(n, 0.85), classes=4), conditional(n, 4, 0.85) / 4)


def test_accuracy_never_falls_along_the_chain():
    accuracies = np.array([conditional(n, 4, 0.85).diagonal() for n in range(30)])
    assert np.diff(accuracies, axis=0).min() >= -1e-15
    assert np.diff(chain.chain_coordinates(chain.chain_time(range(30), 0.85), 4)["error"]).max() < 0


def test_any_balance_and_noise_matrix():
    rng = np.random.default_rng(0)
    balance, noise, t = rng.dirichlet(np.ones(3)), rng.dirichlet(np.ones(3), size=3), np.array([0, 0.3, 1])
    expected = np.zeros((3, 3, 3))
    for clean, label in np.ndindex(3, 3):
        expected[:, label, 2] += (1 - t) * balance[clean] * noise[clean, label]
        expected[:, label, clean] += t * balance[clean] * noise[clean, label]
    assert_allclose(chain.chain_joint(t, 3, noise, balance, first=2), expected)

    sparse = chain.sparse_chain_coordinates(t, *expected[-1].nonzero(), expected[-1].ravel(), 3, first=2)
    for name, values in chain.chain_coordinates(t, 3, noise, balance, first=2).items():
        assert_allclose(sparse[name], values, atol=1e-12)


@pytest.mark.parametrize("noise", [0, 0.3])
def test_the_slope_is_the_derivative(noise):
    t = np.linspace(0.1, 0.9, 5)
    below, above = chain.chain_coordinates([t - 1e-6, t + 1e-6], 10, noise)["h_pred_given_label"]
    assert_allclose(chain.chain_slope(t, 10, noise), (above - below) / 2e-6, atol=1e-7)


@pytest.mark.parametrize("classes", [2, 3, 100])
def test_without_noise_the_peak_is_half_way(classes):
    t = chain.chain_peak(classes)
    assert t == pytest.approx(0.5)
    height = chain.chain_coordinates(t, classes)["h_pred_given_label"]
    assert height == pytest.approx((classes - 1) / classes * np.log(2))


def test_samples_follow_the_transition_matrices_and_keep_their_labels():
    tables = chain.sample_chain(chain.chain_time(range(8), 0.85), 3, 0.2, 100_000, np.random.default_rng(0))
    expected = [chain.noise_matrix(3, 0.2).T @ conditional(n, 3, 0.85) / 3 for n in range(8)]
    assert_allclose(tables / 100_000, expected, atol=0.005)
    assert (tables.sum(2) == tables[0].sum(1)).all()
    assert (np.diff(tables[:, :, 1:], axis=0) >= 0).all()


@pytest.mark.parametrize("alpha", [0.3, 0.85, 0.999])
def test_alpha_is_recovered_from_a_sampled_run(alpha):
    steps = np.unique(np.geomspace(1, 5000, 30).astype(int)) - 1
    tables = chain.sample_chain(chain.chain_time(steps, alpha), 3, 0.2, 50_000, np.random.default_rng(0))
    error = 1 - np.trace(tables, axis1=1, axis2=2) / 50_000
    assert 1 - chain.fit_alpha(steps, error, 3, 0.2) == pytest.approx(1 - alpha, rel=0.05)
