from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from infocurve.plotting.style import save
from infocurve.studies.choices import best_fixed_step
from infocurve.studies.stopping.comparison import stopping_table, with_plane
from infocurve.studies.stopping.drawing import draw_stopping

STEP = np.arange(0, 1001, 25)


def students(logs, fires, best, validated=None):
    """The training error halves every 100 steps, and is σ² = 0.25 just before step `fires`."""

    def curves(run):
        columns = {"step": STEP, "train_mse": 0.249 * 0.5 ** ((STEP - fires(run)) / 100)}
        return columns | {"test_mse_clean": 1 + ((STEP - best(run)) / 1000) ** 2}

    logs.student("stopping_student", curves, runs=16)
    if validated is not None:
        held_out = {"validation_mse": np.abs(STEP - validated)}
        logs.student(
            "stopping_student", lambda run: curves(run) | held_out, runs=16, name="split", validation=0.2
        )
    return stopping_table(logs.results())


def test_a_rule_that_finds_each_minimum_beats_every_rival(logs):
    table = students(logs, lambda run: 50 * run + 25, lambda run: 50 * run + 25, validated=0)
    assert table.query("factor == 1").value.item() == 0
    assert table.verdict.dropna().tolist() == ["rule better"] * 3


def test_a_late_rule_beats_only_no_stopping(logs):
    table = students(logs, lambda _: 700, lambda _: 400, validated=500).set_index("method")
    assert table.verdict.dropna().to_dict() == {
        "validation split": "rule worse",
        "fixed step": "rule worse",
        "no stopping": "rule better",
    }
    assert table.advantage.dropna().tolist() == pytest.approx([0.01 - 0.09, -0.09, 0.36 - 0.09])


def test_a_wrong_sigma_enters_squared(logs):
    steps = students(logs, lambda _: 500, lambda _: 500).set_index("factor").step
    assert steps[[0.5, 1, 2]].tolist() == [700, 500, 300]


@pytest.mark.parametrize(("fires", "never", "at_once", "step"), [(2000, 16, 0, 1000), (0, 0, 16, 0)])
def test_rules_that_never_fire_or_fire_at_once_are_counted_and_scored(logs, fires, never, at_once, step):
    (row,) = students(logs, lambda _: fires, lambda _: 500).query("factor == 1").itertuples()
    assert (row.never_fired, row.fired_at_once, row.step, row.value) == (never, at_once, step, 0.25)


def test_a_run_has_no_say_in_its_own_fixed_step():
    excess = pd.DataFrame({10: [0, 1, 1], 20: [100, 0, 0]})
    assert best_fixed_step(excess)[0] == 20


def digits(logs):
    errors = np.array([0.9, 0.5, 0.1, 0.2, 0.3])[:, None, None]
    path = np.eye(10) + errors / 0.9 * (0.1 - np.eye(10))
    # Fano's bound at p = 0.2 and K = 10 is 0.9398.
    logs.classifier("stopping_digits", path, noise=0.2, train_loss=[2.3, 0.95, 0.93, 0.5, 0.1])
    return stopping_table(logs.results())


def test_digits_stop_at_fanos_bound_and_the_plane_marks_the_place(logs):
    table = digits(logs)
    assert table.set_index("factor").step[[0.5, 1, 2]].tolist() == [3, 2, 1]
    (stop,) = with_plane(table, logs.results()).query("series == 'rule'").itertuples()
    assert stop.error == pytest.approx(0.2 + 0.1 * (1 - 0.2 / 0.9), abs=0.01)


def test_the_estimated_rule_and_label_wave_are_scored_at_their_own_steps(logs):
    digits(logs)
    results, stops = logs.results(), {"stop_step": [2] * 7 + [None], "wave_step": 3}
    audits = pd.DataFrame({"experiment": "stopping_digits", "noise": 0.2, "run": range(8), **stops})
    table = stopping_table(replace(results, tables={**results.tables, "audits": audits})).set_index("method")
    assert table.error[["estimated noise", "Label Wave"]].tolist() == pytest.approx([0.125, 0.2], abs=0.02)
    assert table.never_fired["estimated noise"] == 1


@pytest.mark.parametrize("study", [digits, lambda logs: stopping_table(logs.results())])
def test_the_figure_is_drawn_when_a_task_is_missing(logs, study, tmp_path):
    figure = draw_stopping(with_plane(study(logs), logs.results()))
    save(figure, [tmp_path / "stopping.png"])
    stars = [line for axes in figure.axes for line in axes.lines if line.get_marker() == "*"]
    assert len(stars) == (2 if study is digits else 0)
