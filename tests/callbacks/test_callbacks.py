import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from torch.utils.data import Sampler, SubsetRandomSampler

import infocurve
from infocurve.curvature import StoppingRule, Tracker, spectrum
from infocurve.logs.run_files import RunFiles
from infocurve.logs.schedule import logged_steps
from tests.callbacks import programs, trainings
from tests.callbacks.trainings import EPOCHS, EXAMPLES, TRAINERS, Blobs, lightning, same_training

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(params=TRAINERS)
def train(request):
    pytest.importorskip({"huggingface": "transformers"}.get(request.param, request.param))
    return TRAINERS[request.param]


def recorded(folder):
    return pd.concat(map(pd.read_parquet, sorted(folder.glob("log/predictions/[!.]*"))))


def test_it_records_everything_and_changes_nothing(train, tmp_path):
    network, callback, scalars = same_training(train, tmp_path)
    rows, held_out, last = recorded(tmp_path / "with"), Blobs(75, 0), 10 * EPOCHS
    plane = rows[rows.split != "train"]
    assert set(plane.step) == {*logged_steps(last, 1.3), *range(10, last, 10)}
    predicted = network.eval()(held_out.x).argmax(1).numpy()
    assert plane[plane.step == last].y_pred.tolist() == predicted.tolist()
    errors = scalars[f"infocurve/{plane.split.iloc[0]}/error"].dropna()
    assert errors.iloc[0] > errors.iloc[-1] == pytest.approx(np.mean(predicted != held_out.labels))

    data = Blobs(EXAMPLES, 0.25)
    wrong = data.labels != data.clean
    assert callback.audit.rate == pytest.approx(wrong.mean(), abs=0.08)
    assert wrong[callback.audit.suspects.id[:50]].mean() > 0.9
    assert scalars["infocurve/audit/rate"].dropna().item() == pytest.approx(callback.audit.rate)
    assert "infocurve/noise_rate" not in scalars
    series = pd.read_parquet(tmp_path / "with/log/curvature.parquet").groupby(lambda row: row % 2)
    (_, plain), (_, preconditioned) = series
    assert list(plain.step) == list(preconditioned.step) == list(range(10, last + 1, 10))
    assert set(plain.preconditioner) == {"none"} and plain.stability_limit.isna().all()
    for limits in preconditioned.stability_limit, scalars["infocurve/stability_limit"].dropna():
        assert limits.tolist() == pytest.approx([38 / 0.005] * EPOCHS)
    if "loss" in scalars:
        assert list(scalars.step[scalars.loss.notna()]) == list(range(2, last + 1, 2))


@pytest.mark.acceptance
def test_the_stop_and_the_curvature_are_the_instruments_own(train, tmp_path):
    options = {"stop": True, "every": 10, "curvature": {"k": 1, "examples": EXAMPLES}}
    network, _, scalars = train(tmp_path, options, epochs=40, jitter=0, validate=False)
    data = Blobs(EXAMPLES, 0.25)
    pair, measured = (data.x, torch.tensor(data.labels)), scalars.dropna(subset="infocurve/train/loss")
    reached = measured["infocurve/train/loss"] <= measured["infocurve/train/floor"]
    assert reached.tolist() == [False] * (len(measured) - 1) + [True]
    (rule := StoppingRule(network, pair, noise=0.25, classes=3)).should_stop(0)
    assert measured["infocurve/train/loss"].iloc[-1] == pytest.approx(rule.losses[0], rel=1e-5)
    top = spectrum(network.eval(), torch.nn.CrossEntropyLoss(), pair, k=1).values.item()
    assert measured["infocurve/eigenvalue_1"].iloc[-1] == pytest.approx(top, rel=0.01)
    assert set(recorded(tmp_path).split) == {"train", "train sample"}


def test_a_resumed_run_continues_the_log_and_the_estimate(train, tmp_path):
    _, _, whole = train(tmp_path, {"audit": True}, epochs=7)
    before = recorded(tmp_path)
    _, callback, resumed = train(tmp_path, {"audit": True}, epochs=7, resume=5)
    after = recorded(tmp_path)
    assert after[["split", "step"]].equals(before[["split", "step"]])
    assert after[after.step <= 50].equals(before[before.step <= 50])
    # The rate is that of the early epochs, which the second run has never seen.
    assert max(callback.audit.steps) <= 50
    floors = [scalars["infocurve/train/floor"].dropna().iloc[-1] for scalars in (whole, resumed)]
    assert floors[0] == pytest.approx(floors[1]) and floors[0] > 0


def test_a_resumed_run_is_not_audited_without_its_early_epochs(train, tmp_path):
    train(tmp_path, {}, epochs=2)
    with pytest.raises(infocurve.InputError, match=r"resumes at step 20.*leave out audit"):
        train(tmp_path, {"audit": True}, epochs=3, resume=2)
    _, callback, _ = train(tmp_path, {"audit": True}, epochs=2, resume=1)
    assert len(callback.audit.suspects) == EXAMPLES


def test_the_limit_is_that_of_the_step_just_taken_though_the_schedule_ends_at_zero(tmp_path):
    pytest.importorskip("transformers")
    options = {"curvature": {"k": 1, "examples": 8, "check": False}}
    runs = [trainings.huggingface(tmp_path, each, epochs=2, schedule="linear") for each in (None, options)]
    torch.testing.assert_close(*(network.state_dict() for network, *_ in runs), rtol=0, atol=0)
    rates = 0.005 * np.array([11, 1]) / 20
    assert runs[1][2]["infocurve/stability_limit"].dropna().tolist() == pytest.approx(38 / rates)


def test_the_audit_is_logged_before_the_other_callbacks_end_their_runs(tmp_path):
    events = []

    class Logger(pytest.importorskip("transformers").TrainerCallback):
        def on_log(self, *_, logs, **__):
            events.extend(logs)

        def on_train_end(self, *_, **__):
            events.append("end")

    trainings.huggingface(tmp_path, {"audit": True}, epochs=2, callbacks=[Logger()])
    assert events[-3:] == ["infocurve/audit/rate_high", "epoch", "end"]


def test_a_plane_that_must_start_late_says_so(tmp_path):
    pytest.importorskip("lightning")
    with pytest.warns(UserWarning, match="num_sanity_val_steps=1"):
        lightning(tmp_path, {}, 2, num_sanity_val_steps=0, check_val_every_n_epoch=2)
    assert recorded(tmp_path).step.min() > 10


def test_a_samplers_share_of_a_data_set_is_all_that_is_audited(tmp_path):
    class Unknown(Sampler):
        def __iter__(self):
            return iter(range(64))

    pytest.importorskip("lightning")
    _, callback, _ = lightning(tmp_path, {"audit": True}, 1, sampler=SubsetRandomSampler(range(100, 200)))
    assert sorted(callback.audit.suspects.id) == list(range(100, 200))
    _, callback, _ = lightning(tmp_path, {"audit": True}, 1, sampler=Unknown())
    assert sorted(callback.audit.suspects.id) == list(range(64))


@pytest.mark.parametrize("name", TRAINERS)
def test_a_missing_framework_is_named(name, monkeypatch):
    monkeypatch.delitem(sys.modules, f"infocurve.{name}", raising=False)
    monkeypatch.delitem(vars(infocurve), name, raising=False)
    for module in ("lightning", "lightning.pytorch", "pytorch_lightning", "transformers"):
        monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ModuleNotFoundError, match=rf"infocurve\[{name}\]"):
        getattr(infocurve, name)


@pytest.mark.acceptance
def test_the_audit_reaches_a_notebooks_process(tmp_path):
    script = f"""
from pathlib import Path
from trainings import lightning
options = {{"devices": 2, "strategy": "ddp_fork", "limit_train_batches": 2}}
_, callback, _ = lightning(Path({str(tmp_path)!r}), {{"audit": True}}, **options)
assert len(callback.audit.suspects) == 2 * 2 * {trainings.BATCH}
"""
    subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parent, check=True, timeout=900)


@pytest.mark.acceptance
@pytest.mark.parametrize("name", TRAINERS)
def test_two_processes_gather_each_example_once_and_stop_together(name, tmp_path):
    launch = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
    subprocess.run([sys.executable, *launch, trainings.__file__, name, tmp_path], check=True, timeout=900)
    rows = recorded(tmp_path / "with")
    assert set(rows[rows.split != "train"].groupby("step").size()) == {75}
    for _, step in rows[rows.split == "train"].groupby("step"):
        assert step.id.tolist() == list(range(EXAMPLES))
        assert step.y_true.tolist() == Blobs(EXAMPLES, 0.25).labels.tolist()
    assert 0 < recorded(tmp_path / "failed/with").step.max() < 15
    assert pd.read_parquet(tmp_path / "failed/with/log/curvature.parquet").step.max() == 15
    assert recorded(tmp_path / "stopped").step.max() < 5 * 40


def test_a_measurement_that_fails_stops_alone_and_says_so_then_and_at_the_end(train, tmp_path, monkeypatch):
    record = Tracker.record

    def until_the_memory_runs_out(self, step):
        if step > 10:
            raise MemoryError("no room")
        return record(self, step)

    monkeypatch.setattr(Tracker, "record", until_the_memory_runs_out)
    with pytest.warns(UserWarning, match="stopped measuring") as said:
        _, callback, _ = same_training(train, tmp_path, epochs=3)
    failure = "infocurve stopped measuring the curvature at step 20 (MemoryError: no room)"
    messages = [str(each.message) for each in said if "stopped measuring" in str(each.message)]
    assert messages == [failure, f"training has ended, but {failure}"]
    assert set(pd.read_parquet(tmp_path / "with/log/curvature.parquet").step) == {10}
    assert recorded(tmp_path / "with").query("step == 30").split.nunique() == 2
    assert len(callback.audit.suspects) == EXAMPLES


def test_a_full_disk_ends_no_training_even_where_warnings_are_errors(train, tmp_path, monkeypatch, capsys):
    write = RunFiles.write

    def until_the_disk_is_full(self):
        if any(tmp_path.glob("with/log/predictions/*")):
            raise OSError("No space left on device")
        write(self)

    monkeypatch.setattr(RunFiles, "write", until_the_disk_is_full)
    warnings.filterwarnings("error", ".*stopped measuring")
    _, callback, _ = same_training(train, tmp_path, epochs=1)
    assert callback.audit is None
    assert (
        "training has ended, but infocurve stopped measuring the plane at step 1" in capsys.readouterr().err
    )


def test_scripts_find_the_trainers_own_entries_at_the_end_of_its_history(tmp_path):
    ends = []

    class Reader(pytest.importorskip("transformers").TrainerCallback):
        def on_step_begin(self, args, state, control, **_):
            ends[-1].append([list(entry) for entry in state.log_history[-1:]])

    for options in None, {"audit": True}:
        ends.append([])
        history = programs.huggingface(
            tmp_path, options, callbacks=[Reader()], logging_steps=3
        ).trainer.state.log_history
        ends[-1].append([list(entry) for entry in history[-2:]])
    assert ends[0] == ends[1]
    reported = {
        entry["step"]: entry["infocurve/eval/error"] for entry in history if "infocurve/eval/error" in entry
    }
    assert reported == pytest.approx(programs.logged_errors(tmp_path))
    assert any("infocurve/audit/rate" in entry for entry in history)


def test_a_trainer_that_could_not_evaluate_is_measured_by_its_model(tmp_path):
    transformers = pytest.importorskip("transformers")

    class OnlyTrains(transformers.Trainer):
        def compute_loss(self, model, inputs, num_items_in_batch=None):
            return torch.nn.functional.cross_entropy(model(inputs["input"]), inputs["labels"])

    rows = [{"input": x, "labels": y} for x, y in zip(programs.X, programs.Y, strict=True)]
    arguments = transformers.TrainingArguments(
        tmp_path, use_cpu=True, remove_unused_columns=False, report_to=[]
    )
    trainer = OnlyTrains(programs.network(), arguments, train_dataset=rows)
    trainer.add_callback(infocurve.huggingface.Callback(trainer, tmp_path, curvature={"k": 1}))
    trainer.train()
    model, data = trainer.model.eval(), (programs.X, programs.Y)
    expected = (model(programs.X).argmax(1) != programs.Y).float().mean().item()
    assert programs.logged_errors(tmp_path)[trainer.state.global_step] == pytest.approx(expected)
    top = spectrum(model, torch.nn.CrossEntropyLoss(), data, k=1).values.item()
    plain = pd.read_parquet(tmp_path / "curvature.parquet").query("preconditioner == 'none'")
    assert plain.value.iloc[-1] == pytest.approx(top, rel=0.01)
