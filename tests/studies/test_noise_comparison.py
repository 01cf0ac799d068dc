from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.stats import entropy

from infocurve.plane.coordinates import fano_bound
from infocurve.storage.schemas import CONFUSIONS
from infocurve.studies.noise.comparison import comparison_figure, comparison_table, draw_comparison
from infocurve.studies.noise.human import judge
from infocurve.studies.noise.planes import Condition, planes
from infocurve.studies.results import Results, measure

LUCK = np.array([0, 0.1, 0.2, 0.3, 0.4])  # of each seed, under every recipe


def condition(name, gain=0.0, memorised=6, rate=0.25):
    """The clean error is least at step 2, and the validation error first at step 1. The noise is in pairs."""
    points = pd.DataFrame(
        {"run": run, "step": step, "error_clean": error + luck - gain, "validation_error": validation}
        for run, luck in enumerate(LUCK)
        for step, (error, validation) in enumerate([(0.5, 0.6), (0.3, 0.4), (0.2, 0.4), (0.4, 0.5)])
    ).assign(converged=True, h_pred=1.0, h_pred_given_label=0.5, error=0.5)
    cells = pd.DataFrame(
        {"run": run, "part": part, "y_clean": y, "y_true": (y + wrong) % 3, "count": 30 - 20 * wrong}
        | {"memorised": memorised * wrong}
        for run in range(5)
        for part in ("train", "test")
        for y in range(3)
        for wrong in (0, 1)
    )
    return Condition(
        {"experiment": f"mine_{name}", "family": "mine", "classes": 3}, "pair", rate, points, cells
    )


def test_each_measure_is_read_at_its_own_step_and_gains_are_paired():
    table = comparison_table([condition("a"), condition("b", gain=0.01, memorised=1)])
    own = table.query("experiment == 'mine_b'").set_index("measure")
    expected = {"accuracy_last": 0.41, "accuracy_validated": 0.51, "accuracy_best": 0.61}
    assert own["value"].to_dict() == pytest.approx(
        expected | {"memorised_share": 0.1, "memorised": 3, "wrong_labels": 30}
    )
    last = own.loc["accuracy_last"]
    assert last["high"] - last["low"] > 0.2
    assert last[["difference_low", "difference_high"]].tolist() == pytest.approx([0.01, 0.01])


def test_a_baseline_shares_the_noise_unless_none_does():
    members = [condition(name, rate=rate) for name, rate in [("a", 0.1), ("b", 0.2), ("c", 0.2)]]
    baselines = (
        comparison_table(each).groupby("experiment")["baseline"].first() for each in (members, members[:2])
    )
    assert [each.tolist() for each in baselines] == [["mine_a", "mine_b", "mine_b"], ["mine_a", "mine_a"]]


def test_without_validation_no_step_is_picked_and_the_figure_still_draws():
    members = [condition("a"), condition("$b_{")]
    members = [replace(each, points=each.points.assign(validation_error=np.nan)) for each in members]
    assert comparison_table(members).query("measure == 'accuracy_validated'")["value"].isna().all()
    figure = draw_comparison(comparison_figure(members))
    figure.draw_without_rendering()
    assert [label.get_text() for label in figure.axes[0].get_yticklabels()] == ["a", r"\$b_{"]


def test_under_pair_noise_a_perfect_classifier_ends_below_fanos_curve():
    ideal = planes([condition("a")], ["a"], "title").query("kind == 'ideal'").iloc[0]
    assert (ideal["error"], ideal["h_pred_given_label"]) == pytest.approx((0.25, entropy([0.25, 0.75])))
    assert fano_bound(0.25, 3) - ideal["h_pred_given_label"] == pytest.approx(0.25 * np.log(2))


def test_a_perfect_classifier_under_uneven_noise_fails_p6_by_the_gap_that_its_labels_force():
    pairs, clean = condition("a"), 40 * np.eye(3)
    noisy = pairs.counts("test").T / 5
    points = pairs.points.assign(
        **{name: float(value) for name, value in measure(noisy, clean, "plugin").items()},
        experiment="mine_a",
        noise=0.25,
        noise_rate=0.25,
    )
    setting = pairs.setting | {"test_size": 3_000, "caveat": ""}
    tables = {"experiments": pd.DataFrame([setting]), "confusions": CONFUSIONS.empty_table().to_pandas()}
    rows = judge(Results(tables), [replace(pairs, setting=setting, points=points)])
    verdicts = rows.query("role == 'primary'").set_index("claim")["verdict"].to_dict()
    assert verdicts == {
        "P1": "reproduced",
        "P2": "not reproduced",
        "P6": "not reproduced",
        "P7": "reproduced",
    }
    primary, beside = (
        rows.query("claim == 'P6'").set_index("role").loc[[role]].iloc[0] for role in ("primary", "secondary")
    )
    assert primary["measured"] == pytest.approx(0.25 * np.log(2))
    assert (beside["value"], beside["verdict"]) == (pytest.approx(0, abs=1e-12), "reproduced")
