import errno
import shutil
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from infocurve import InputError
from infocurve.curvature import ConvergenceWarning, StoppingRule, Tracker
from infocurve.curvature.tracking.log import TRACKED, read_eigenvalues

# Least squares on these rows has the Hessian 2XᵀX/N, which is diagonal with these entries.
VALUES = np.array([9.0, 5.0, 3.0, 2.0, 0.5, 0.25])


@pytest.fixture
def problem():
    return (
        nn.Linear(6, 1, bias=False),
        nn.MSELoss(),
        (torch.tensor(3 * VALUES).float().sqrt().diag(), torch.ones(6, 1)),
    )


@pytest.fixture
def path(tmp_path):
    return tmp_path / "new" / "log.parquet"


def test_each_step_logs_the_top_k_all_above_the_threshold_and_their_entropy(path, problem):
    tracker = Tracker(path, *problem, k=2, experiment="line", noise=0.1, run=3)
    for count, step in enumerate([0, 7], 1):
        tracker.record(step)
        log = pd.read_parquet(path)
        assert log["rank"].tolist() == [1, 2, 3, 4] * count
    assert pq.read_schema(path).equals(TRACKED)
    assert log.iloc[-1, :4].tolist() == ["line", 0.1, 3, 7]
    np.testing.assert_allclose(log["value"], np.tile(VALUES[:4], 2), rtol=1e-5)
    np.testing.assert_allclose(log["submanifold_entropy"], -0.5 * np.log(9 * 5 * 3 * 2), rtol=1e-5)


@pytest.mark.parametrize("threshold", [None, 50.0])
def test_the_entropy_is_missing_without_a_submanifold(threshold, path, problem):
    Tracker(path, *problem, threshold=threshold).record(0)
    assert pd.read_parquet(path)["submanifold_entropy"].isna().tolist() == [True] * 5


def test_the_entropy_is_missing_when_not_all_above_the_threshold_were_found(path, problem):
    with pytest.warns(ConvergenceWarning):
        Tracker(path, *problem, k=1, limit=2).record(0)
    assert pd.read_parquet(path)["submanifold_entropy"].isna().tolist() == [True]


def test_a_resumed_run_replaces_its_later_steps_and_no_other_runs(path, problem):
    for run, steps in [(0, [0, 10, 20]), (1, [0, 30]), (0, [10, 15])]:
        tracker = Tracker(path, *problem, run=run)
        for step in steps:
            tracker.record(step)
    steps = pd.read_parquet(path).query("rank == 1").groupby("run")["step"].agg(list)
    assert steps.to_dict() == {0: [0, 10, 15], 1: [0, 30]}


def test_a_second_training_loses_nothing_of_the_first(path, problem):
    first = Tracker(path, *problem)
    for step in 0, 1, 2, 2:
        first.record(step)
    before = pd.read_parquet(path)
    assert not list(path.parent.glob(".*.parquet"))
    with pytest.warns(UserWarning, match="moved to .log.earlier-1.parquet"):
        Tracker(path, *problem).record(0)
    assert set(pd.read_parquet(path)["step"]) == {0}
    pd.testing.assert_frame_equal(pd.read_parquet(path.with_name(".log.earlier-1.parquet")), before)


def test_a_crash_while_writing_leaves_the_earlier_steps(path, problem, monkeypatch):
    tracker = Tracker(path, *problem)
    tracker.record(0)

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(pq.ParquetWriter, "write_table", interrupt)
    with pytest.raises(KeyboardInterrupt):
        tracker.record(1)
    assert pd.read_parquet(path)["step"].tolist() == [0] * 5


def test_somebody_elses_file_is_not_overwritten(tmp_path, problem):
    pd.DataFrame({"precious": [1]}).to_parquet(tmp_path / "mine.parquet")
    with pytest.raises(InputError, match="not a tracker's log"):
        Tracker(tmp_path / "mine.parquet", *problem)


@pytest.mark.parametrize("settings", [{"run": "first"}, {"threshold": 0}, {"above": 1.0}, {"noise": np.nan}])
def test_bad_settings_are_named_at_once(settings, path, problem):
    with pytest.raises(InputError, match=next(iter(settings))):
        Tracker(path, *problem, **settings)


def test_training_ends_on_the_same_weights_with_the_instruments_as_without(path):
    def train(watched):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Linear(4, 6), nn.BatchNorm1d(6), nn.Tanh(), nn.Dropout(), nn.Linear(6, 3))
        loader = DataLoader(TensorDataset(torch.randn(30, 4), torch.randint(3, (30,))), 15, shuffle=True)
        loss_fn, optimiser = nn.CrossEntropyLoss(), torch.optim.SGD(model.parameters(), lr=0.1)
        tracker, rule = (
            Tracker(path, model, loss_fn, loader),
            StoppingRule(model, loader, noise=0.1, classes=3),
        )
        for epoch in range(2):
            for step, (inputs, labels) in enumerate(loader, 2 * epoch):
                loss_fn(model(inputs), labels).backward()
                if watched:
                    tracker.record(step)
                    rule.should_stop(step)
                optimiser.step()
        return model.state_dict()

    torch.testing.assert_close(train(watched=True), train(watched=False), rtol=0, atol=0)


def test_it_logs_the_whole_spectrum_the_layers_and_the_stability_limit(path, problem):
    optimiser = torch.optim.SGD(problem[0].parameters(), lr=0.1, momentum=0.5)
    everything = {"trace": True, "density": True, "log_determinant": 0.5, "layers": True}
    Tracker(path, *problem, k=1, threshold=None, optimizer=optimiser, **everything).record(0)
    log = read_eigenvalues(path).set_index("quantity")
    assert log.loc["eigenvalue", "stability_limit"] == pytest.approx(30)
    assert log.loc["layer_eigenvalue", ["layer", "value"]].tolist() == ["weight", pytest.approx(9)]
    assert log.loc["trace", "value"] == pytest.approx(VALUES.sum())
    assert log.loc["log_determinant", "value"] == pytest.approx(np.log(VALUES + 0.5).sum())
    assert np.trapezoid(log.loc["density", "value"], log.loc["density", "at"]) == pytest.approx(1, abs=1e-3)


def test_a_limit_is_not_taken_from_one_of_two_optimisers(path, problem):
    first, second = (torch.optim.Adam(problem[0].parameters(), rate) for rate in (0.1, 0.01))
    Tracker(path, *problem, optimizer=first, preconditioner=first)
    with pytest.raises(InputError, match="two optimisers"):
        Tracker(path, *problem, optimizer=first, preconditioner=second)


def test_trackers_of_other_matrices_parameters_or_ends_share_a_log(path):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1))
    problem = model, nn.MSELoss(), (torch.randn(9, 3), torch.randn(9, 1))
    options = {}, {"matrix": "fisher"}, {"parameters": model[2].parameters()}, {"order": "smallest"}
    trackers = [Tracker(path, *problem, k=1, **each) for each in options]
    for step in (0, 1):
        values = [tracker.record(step).values[0].item() for tracker in trackers]
    log = pd.read_parquet(path).query("rank == 1")
    assert log["step"].tolist() == [0] * 4 + [1] * 4
    assert log["value"].tolist()[4:] == values and values[3] < 0
    assert log[["matrix", "parameters", "order"]].to_numpy()[:4].tolist() == [
        ["hessian", "all", "largest"],
        ["fisher", "all", "largest"],
        ["hessian", "2", "largest"],
        ["hessian", "all", "smallest"],
    ]


def test_a_tracker_does_not_erase_another_with_the_same_labels(path, problem):
    first, second = Tracker(path, *problem), Tracker(path, *problem, k=1, threshold=None)
    first.record(0)
    with pytest.raises(InputError, match="its own experiment or run"):
        second.record(0)
    first.record(1)
    assert len(pd.read_parquet(path)) == 10


def test_a_log_of_the_first_format_is_continued(tmp_path, problem):
    old = Path(__file__).parents[1] / "formats" / "tracker_v1.parquet"
    Tracker(path := shutil.copy(old, tmp_path), *problem).record(80)
    before, after = read_eigenvalues(old), read_eigenvalues(Path(path))
    pd.testing.assert_frame_equal(after.query("step < 80"), before.query("step < 80"))
    np.testing.assert_allclose(after.query("step >= 80")["value"], VALUES[:5], rtol=1e-5)


def test_the_check_is_paid_once(path, problem):
    types = []
    problem[0].register_forward_hook(lambda _, __, outputs: types.append(outputs.dtype))
    tracker = Tracker(path, *problem)
    tracker.record(0)
    assert torch.float64 in types
    types.clear()
    tracker.record(1)
    assert set(types) == {torch.float32}


def test_too_many_above_the_threshold_are_not_sought_again_until_they_thin_out(path):
    scales = (30 / torch.arange(1.0, 601) ** 0.6).mul(300).sqrt()
    data = scales.diag(), torch.zeros(600, 1)
    tracker = Tracker(path, nn.Linear(600, 1, bias=False), nn.MSELoss(), data, k=2, batch_size=600)
    with pytest.warns(ConvergenceWarning, match="more than 100"):
        first, second = tracker.record(0), tracker.record(1)
    assert second.products < 40 < 100 < first.products and len(second.values) == 2
    data[0].div_(2)
    with warnings.catch_warnings(action="error"):
        assert len(tracker.record(2).values) == int(7.5 ** (1 / 0.6))


def test_a_step_is_whole_whatever_its_type(path, problem):
    tracker = Tracker(path, *problem, k=1, threshold=None)
    for step in 1.0, torch.tensor(2):
        tracker.record(step)
    with pytest.raises(InputError, match=r"whole numbers, not 2\.5"):
        tracker.record(2.5)
    assert pd.read_parquet(path)["step"].tolist() == [1, 2]


def test_a_logs_name_and_a_loss_that_is_a_class_are_refused_with_the_cure(path, problem):
    with pytest.raises(InputError, match=r"name its log log\.parquet"):
        Tracker(path.with_suffix(".csv"), *problem)
    with pytest.raises(InputError, match=r"instance of it: MSELoss\(\)"):
        Tracker(path, problem[0], nn.MSELoss, problem[2]).record(0)


def test_a_callbacks_folder_stands_for_its_log(tmp_path, problem):
    Tracker(tmp_path / "curvature.parquet", *problem, k=2, threshold=None).record(0)
    np.testing.assert_allclose(read_eigenvalues(tmp_path)["value"], VALUES[:2], rtol=1e-5)


def test_a_tracker_follows_what_is_frozen_and_unfrozen(path):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(3, 3), nn.Tanh(), nn.Linear(3, 3)).double()
    x, y = torch.randn(20, 3).double(), torch.randint(3, (20,))
    tracker = Tracker(path, model, nn.CrossEntropyLoss(), (x, y), k=1, threshold=None, layers=True)
    for step, trained in enumerate([("2",), ("0", "2"), ("0",)]):
        for name, weight in model.named_parameters():
            weight.requires_grad_(name[0] in trained)
        weights = [each for each in model.parameters() if each.requires_grad]

        def gradient(value, weights=weights):
            parts = torch.autograd.grad(value, weights, create_graph=True, materialize_grads=True)
            return torch.cat([part.flatten() for part in parts])

        hessian = torch.stack([*map(gradient, gradient(nn.functional.cross_entropy(model(x), y)))])
        expected = torch.linalg.eigvalsh(hessian)[-1].item()
        assert tracker.record(step).values.item() == pytest.approx(expected, rel=1e-4)


def test_a_file_system_without_locks_is_written_to(path, problem, monkeypatch):
    def no_locks(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr("fcntl.flock", no_locks)
    Tracker(path, *problem, k=1, threshold=None).record(0)
    assert pd.read_parquet(path)["value"].tolist() == pytest.approx([9])
