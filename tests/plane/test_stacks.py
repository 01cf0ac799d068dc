import numpy as np
import pytest

from infocurve.plane.coordinates import coordinates
from infocurve.plane.stacks import coordinates_of_each


@pytest.mark.parametrize("estimator", ["plugin", "miller_madow", "grassberger"])
@pytest.mark.parametrize("classes", [2, 100, 300])
def test_tables_measured_together_keep_their_own_coordinates(classes, estimator):
    rng = np.random.default_rng(0)
    tables = [
        np.eye(classes, dtype=int) + rng.poisson(rate, (classes, classes)) for rate in np.arange(15) / 20
    ]
    found = coordinates_of_each(((*each.nonzero(), each[each > 0]) for each in tables), classes, estimator)
    for point, table in zip(found, tables, strict=True):
        assert point == pytest.approx(coordinates(table, estimator), abs=1e-12)
