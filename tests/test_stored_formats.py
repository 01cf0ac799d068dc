"""What a release stored opens in every later one. The files in formats/ are never made again."""

import json
import shutil
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
import yaml

from infocurve import InputError, audit
from infocurve.config.load import load
from infocurve.data.dataset import Dataset
from infocurve.label_errors.ledger import open_ledger
from infocurve.pipeline.freshness import Digests, why_stale
from infocurve.pipeline.jobs import Files
from infocurve.pipeline.location import workflow_folder
from infocurve.pipeline.spec import JobSpec
from infocurve.pipeline.standalone import student_block
from infocurve.storage.digests import digest
from infocurve.storage.parquet import read_table
from infocurve.storage.records import Record
from infocurve.storage.store import Store
from infocurve.storage.weights import read_weights, write_weights
from infocurve.studies.curvature.errors import extract_test_error
from infocurve.studies.curvature.students import student_runs
from infocurve.studies.plane.trajectories import measure_block

V1 = Path(__file__).parent / "formats/workflow_v1"
CONFIG = yaml.safe_load((V1 / "config.yaml").read_text())


def test_a_config_of_version_1_loads():
    assert load(workflow_folder() / "config", CONFIG).experiments["student"].data.bits == 8


def test_a_classifiers_files_of_version_1_tell_one_story():
    logs = (V1 / f"classifier_{name}.parquet" for name in ("predictions", "losses"))
    trajectory, _ = measure_block("classifier", "plugin", V1 / "dataset.npz", *logs)
    final, data = trajectory.to_pandas().query("step == 4"), Dataset.load(V1 / "dataset.npz")

    errors = []
    for _, _, tensors in read_weights(V1 / "classifier_weights.parquet"):
        first, first_bias, second, second_bias = (tensor[-1] for tensor in tensors.values())
        logits = (
            np.tanh(data.x_test @ first.reshape(3, 2).T + first_bias) @ second.reshape(3, 3).T + second_bias
        )
        errors.append((logits.argmax(axis=1) != data.y_test).mean())
    assert final["error_clean"].tolist() == pytest.approx(errors)


def test_shards_of_version_1_are_still_their_teachers(tmp_path):
    block = student_block(**CONFIG["experiments"]["student"])
    runs = list(student_runs(block, V1 / "student_losses.parquet", V1 / "student_weights.parquet"))
    extract_test_error(block, runs[:1], None, V1 / "shards", tmp_path / "exact", "cpu")
    extract_test_error(block, runs, None, None, tmp_path / "array", "cpu")
    # At 8 bits the array is every input, labelled by today's teacher.
    exact, array = (pd.read_parquet(tmp_path / name)["test_mse_clean"] for name in ("exact", "array"))
    np.testing.assert_allclose(exact, array, rtol=1e-5)


@pytest.mark.parametrize("version", [1, 2])
def test_a_record_of_each_version_still_vouches_for_its_result(version):
    def why(code):
        spec = JobSpec.model_construct(settings="s", code=code)
        return why_stale(
            spec, Files({}), Files({"result": [V1.with_name(f"record_v{version}") / "result.txt"]}), Digests()
        )

    assert (why("c"), why("other")) == ("", "their code changed")


def test_an_entry_of_version_1_is_still_found_in_its_store():
    assert Store(V1.with_name("store_v1")).find("key", ["result.txt"]).attempts == 2


def audit_of_400():
    """Ids 0 to 59 are labelled 1, and are 0. They are the top three of the ranking's twenty strata."""
    clean = 1 * (np.arange(400) >= 200)
    return audit(np.where(np.arange(400) < 60, 1, clean), 0.1 + 0.8 * clean), clean


@pytest.mark.parametrize(("version", "answers", "error"), [(1, 30, 1e-9), (2, 28, 1e-9), (3, 28, 0.05)])
def test_checks_of_each_version_give_their_corrections_and_an_interval(version, answers, error):
    """Versions 1 and 2 drew evenly from the strata, and so hit the rate exactly."""
    found, clean = audit_of_400()
    checked = found.checked(V1.with_name(f"checks_v{version}.csv"))
    assert checked.rate == pytest.approx(0.15, abs=error)
    assert checked.rate_low < 0.15 < checked.rate_high < 0.45
    assert (checked.labels["source"] == "checked").sum() == answers
    assert (checked.labels["corrected"] == clean).all()
    assert checked.sample()["correct_label"].count() >= answers
    # They outlast the ranking that they were drawn from, and the labels that they corrected.
    other = audit(found.labels["label"], np.random.default_rng(0).normal(4 * np.eye(2)[clean]))
    again = other.checked(V1.with_name(f"checks_v{version}.csv"))
    assert again.rate_low < 0.15 < again.rate_high < 0.5
    corrected = audit(clean, np.random.default_rng(0).normal(2 * np.eye(2)[clean]))
    known = corrected.checked(V1.with_name(f"checks_v{version}.csv"))
    assert not known.has_interval and (known.labels["source"] == "checked").sum() == answers


def test_a_ledger_of_version_1_keeps_its_answers_and_its_key(tmp_path):
    shutil.copy(V1.with_name("ledger_v1.parquet"), tmp_path / "ledger.parquet")
    with open_ledger(tmp_path) as ledger:
        found = ledger.enter(audit_of_400()[0], [], "", same_examples=False)
    assert "from 28 random checks" in found.summary()
    assert ledger.subject.key == "e43d0fad3e5122d5b6b817f8fb19b52d"


def test_a_record_of_version_3_and_an_entry_of_version_2_still_name_their_dependencies():
    outputs = Files({"result": [V1.with_name("record_v3") / "result.txt"]})
    assert "gone.py" in why_stale(
        JobSpec.model_construct(settings="s", code="c"), Files({}), outputs, Digests()
    )
    store = Store(V1.with_name("store_v2"))
    assert store.find("key-late", ["result.txt"]) and store.dependencies_of("key") == [{"gone.py": "0" * 32}]


def test_a_key_of_an_identity_without_dependencies_is_what_it_was():
    record = Record.of(V1.with_name("record_v2") / "result.txt")
    written = json.loads((V1.with_name("record_v2") / ".result.txt.json").read_text())["identity"]
    assert record.identity.key == digest(written)


def test_a_later_format_is_refused_by_name(tmp_path):
    table = pq.read_table(V1 / "student_losses.parquet")
    later = table.replace_schema_metadata({"infocurve": json.dumps({"format_version": 99})})
    pq.write_table(later, tmp_path / "later.parquet")
    with pytest.raises(InputError, match=r"later\.parquet is in format 99"):
        read_table(tmp_path / "later.parquet")


def test_weights_that_are_written_today_hold_the_same_numbers_for_any_reader(tmp_path):
    old = V1 / "classifier_weights.parquet"
    keys, tensors = pq.ParquetFile(old).read_row_group(0), next(read_weights(old))[2]
    tensors |= {"norm.batches": np.arange(len(keys))[:, None], "double": np.full((len(keys), 2), np.pi)}
    write_weights(new := tmp_path / "weights.parquet", iter([(keys, tensors)]), "cpu")
    np.testing.assert_equal(next(read_weights(new))[2], tensors)
    rows = [weights for (weights,) in duckdb.read_parquet(str(new)).select("weights").fetchall()]
    np.testing.assert_equal({name: np.array([row[name] for row in rows]) for name in rows[0]}, tensors)
    group = pq.read_metadata(new).row_group(0).to_dict()["columns"]
    split = [each["path_in_schema"] for each in group if "BYTE_STREAM_SPLIT" in each["encodings"]]
    assert len(split) == len(tensors) - 1
