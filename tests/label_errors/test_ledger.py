"""The answers that an audit's folder keeps, with sheets that are filled in by hand."""

import os
import time

import numpy as np
import pandas as pd
import pytest

from infocurve import InputError, audit


def filled(study, rows, name="checks.csv", sheet="to_check.csv"):
    """Fill in the first rows of a sheet, and return its path."""
    table = study.table(sheet)
    table.loc[: rows - 1, "correct_label"] = study.clean[table["id"][:rows].astype(int)].astype(str)
    table.to_csv(study.folder / name, index=False)
    return study.folder / name


def with_answer(path, row, answer, saved):
    table = pd.read_csv(path, dtype=str)
    table.loc[row, "correct_label"] = str(answer)
    table.to_csv(path, index=False)
    os.utime(path, (saved, saved))
    return int(table["id"][row])


def ledger(study):
    return pd.read_parquet(study.out / "ledger.parquet")


def test_the_ledger_only_grows_and_every_later_audit_uses_it(new_study):
    study = new_study()
    study.audit()
    file = filled(study, 30)
    summary = study.audit("--checked", file).splitlines()[:2]
    first, checked = ledger(study), study.checked
    assert len(first) == 30 and (first["chosen"] == "random").all() and first["when"].notna().all()
    assert (first["label"].astype(int) == study.labels[first["id"].astype(int)]).all()
    assert study.audit().splitlines()[:2] == summary == study.audit("--checked", file).splitlines()[:2]
    # These names overlap with the numbers under which the answers were given.
    assert study.audit(*study.named("123"), "--checked", file).splitlines()[:2] == summary
    assert study.checked == {row: str(int(answer) + 1) for row, answer in checked.items()}
    assert ledger(study).equals(first)
    study.train()
    assert "from 60 random checks" in study.audit("--checked", filled(study, 60, "more.csv"))
    assert ledger(study)[:30].equals(first)
    assert "from 60 random checks" in str(
        audit(study.folder / "log.npz").checked(study.out / "ledger.parquet")
    )


def test_a_sheet_undoes_only_what_was_typed_into_it_later(new_study):
    study, now = new_study(), time.time()
    study.audit()
    monday = filled(study, 20, "monday.csv")
    row = with_answer(monday, 0, 0, now - 50)
    study.audit("--checked", monday)
    tuesday = filled(study, 0, "tuesday.csv")
    for file, place, answer, age, stands in [
        (tuesday, 0, 1, 40, "1"),
        (monday, 25, 1, 30, "1"),
        (monday, 0, 2, 20, "2"),
        (tuesday, 26, 1, 10, "2"),
        (monday, 0, 0, 5, "0"),
    ]:
        with_answer(file, place, answer, now - age)
        study.audit("--checked", file)
        assert study.checked[row] == stands
    assert ledger(study).set_index("id")["correct_label"][str(row)].tolist() == [*"0120"]


def test_checks_given_before_the_classes_had_names_are_read_in_another_folder(new_study):
    study = new_study()
    study.audit()
    said = study.audit("--checked", filled(study, 30), *study.named("123"), out=study.folder / "other")
    assert study.audit("--checked", study.folder / "checks.csv").splitlines()[:2] == said.splitlines()[:2]


def texts(study, word):
    pd.DataFrame({"text": [f"{word} {n}" for n in range(300)]}).to_csv(study.folder / f"{word}.csv")
    return "--examples", study.folder / f"{word}.csv"


@pytest.mark.parametrize("change", ["labels", "swapped", "size", "texts", "classes"])
def test_other_examples_are_refused_unless_the_user_knows_better(new_study, change):
    study = new_study()
    options = {"texts": texts(study, "digit"), "classes": study.named("abc")}
    study.audit(*options["texts"], *options["classes"])
    sheet = study.table("to_check.csv")[:40]
    sheet["correct_label"] = np.array([*"abc"])[study.clean[sheet["id"].astype(int)]]
    sheet.to_csv(file := study.folder / "checks.csv")
    study.audit("--checked", file, *options["classes"])
    before = (study.out / "ledger.parquet").read_bytes()

    if change == "size":
        study.clean = study.clean[:290]
    study.train(
        {"labels": study.labels[::-1], "swapped": 2 - study.labels}.get(
            change, study.labels[: len(study.clean)]
        )
    )
    options = (
        *texts(study, "animal" if change == "texts" else "digit"),
        *study.named("xyz" if change == "classes" else "abc"),
    )
    with pytest.raises(InputError, match=r"ledger.parquet holds answers about examples with other"):
        study.audit(*options)
    with pytest.raises(InputError, match=r"checks\.csv"):
        study.audit(*options, "--checked", file, out=study.folder / "other")
    assert (study.out / "ledger.parquet").read_bytes() == before
    study.audit(*options, "--same-examples")
    assert (
        len(study.checked) == (sheet["id"].astype(int) < len(study.clean)).sum() and len(ledger(study)) == 40
    )
    if change != "swapped":
        study.audit(*options)


def test_no_file_that_a_person_has_touched_is_overwritten(new_study):
    study = new_study()
    study.audit()
    sheet = study.table("to_check.csv")
    sheet.assign(anna=study.clean[sheet["id"].astype(int)]).to_csv(path := study.out / "to_check.csv")
    touched = path.read_bytes()
    with pytest.raises(InputError, match="its column anna holds classes"):
        study.audit("--checked", path)
    (study.out / "audit.html").write_text("a page with answers in its storage")
    assert "to_check.csv may hold new answers" in study.audit() and path.read_bytes() == touched
    assert (study.out / "audit_edited_1.html").read_text() == "a page with answers in its storage"
    study.audit()
    assert sorted(path.name for path in study.out.glob("to_check*")) == ["to_check.csv", "to_check_2.csv"]


def test_a_damaged_ledger_is_reported_and_left_alone(new_study):
    study = new_study()
    study.audit()
    study.audit("--checked", filled(study, 30))
    path, table = study.out / "ledger.parquet", ledger(study)
    path.write_bytes(damaged := path.read_bytes()[:-20])
    with pytest.raises(InputError, match="damaged"):
        study.audit()
    assert path.read_bytes() == damaged
    table.to_parquet(path)
    with pytest.raises(InputError, match="Move it, and give it to --checked"):
        study.audit()
    assert "from 30 random checks" in study.audit("--checked", path.rename(study.folder / "old.parquet"))
