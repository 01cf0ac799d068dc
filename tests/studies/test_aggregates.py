"""An experiment's caveat says what its runs lack of the published scale."""

import numpy as np

from infocurve.studies.aggregates import Aggregates


def caveat(logs):
    (settings,) = Aggregates(dict(logs.results().tables), alpha=0.85).family("a")
    return settings["caveat"]


def test_a_caveat_names_a_noise_level_that_was_not_run(logs):
    logs.classifier("a", [np.eye(3)], runs=3, published_runs=100, settings='{"noise": [0, 0.4]}')
    assert caveat(logs) == "p = 0.4 not run; 3 runs (100 at full scale)"


def test_a_caveat_names_the_noise_levels_that_lack_runs(logs):
    for noise, runs in {0: 3, 0.1: 2, 0.2: 1, 0.4: 2}.items():
        logs.classifier("a", [np.eye(3)], noise, runs, published_runs=3, settings="{}")
    assert caveat(logs) == "1 run at p = 0.2 (3 at full scale); 2 runs at p = 0.1, 0.4 (3 at full scale)"
