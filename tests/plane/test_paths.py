import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from infocurve.plane.chain import chain_joint, distance_to_shortest_path, path_length, relabel_first_class


def random_tables(*shape):
    return np.random.default_rng(0).dirichlet(np.full(9, 0.5), size=shape).reshape(*shape, 3, 3)


def test_no_path_is_shorter_than_the_segment():
    segment = chain_joint(np.linspace(0, 1, 6), classes=3)
    assert path_length(segment) == pytest.approx(2 / 3)
    detours = random_tables(200, 6)
    detours[:, [0, -1]] = segment[[0, -1]]
    assert path_length(detours).min() > 2 / 3


def test_learning_one_class_at_a_time_is_as_short_but_off_the_segment():
    path = [[[1, 0, 0], [1, 0, 0], [1, 0, 0]], [[1, 0, 0], [0, 1, 0], [1, 0, 0]], np.eye(3)]
    assert path_length(path) == pytest.approx(2 / 3)
    assert_allclose(distance_to_shortest_path(path), [0, 1 / 3, 0], atol=1e-12)


@pytest.mark.parametrize(
    "ends", [None, chain_joint([0, 1], 3, 0.2), random_tables(2), random_tables(1)[[0, 0]]]
)
def test_the_distance_matches_a_search_along_the_segment(ends):
    tables = random_tables(4, 5)
    start, end = chain_joint([0, 1], 3) if ends is None else ends
    segment = np.linspace(start, end, 5001)
    expected = np.abs(tables[:, :, None] - segment).sum((-2, -1)).min(-1) / 2
    assert_allclose(
        distance_to_shortest_path(1000 * tables, *([] if ends is None else ends)), expected, atol=2e-4
    )


def test_each_run_is_relabelled_to_start_on_class_0():
    runs = np.array([chain_joint([0, 0.4, 1], 3, 0.1, first=first) for first in range(3)])
    assert_allclose(relabel_first_class(runs), runs[[0, 0, 0]])
    assert_array_equal(relabel_first_class(runs[2]), relabel_first_class(runs)[2])
