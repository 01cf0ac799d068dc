"""A path means the same to every library that is given it."""

from pathlib import Path

import pandas as pd
import pytest

from infocurve import Recorder, trajectory
from infocurve.tables.read import read_cells
from infocurve.tables.write import write_csv


@pytest.mark.filterwarnings("ignore:.*examples are few")
@pytest.mark.parametrize(
    ("given", "meant"),
    [("run-12:30", "here/run-12:30"), ("s3:x", "here/s3:x"), ("~/log", "home/log"), ("~old", "here/~old")],
)
def test_what_is_written_is_found_where_it_was_meant_to_go(tmp_path, monkeypatch, given, meant):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    with Recorder(given) as recorder:
        recorder.add(0, [0, 1, 1, 0], [0, 1, 0, 0])
    assert trajectory(given)["error"].tolist() == [0.25]
    write_csv(pd.DataFrame({"a": ["x"], "b": ["y"]}), f"{given}/t.csv")
    assert read_cells(f"{given}/t.csv")["b"].tolist() == ["y"]
    assert {file.parent for file in tmp_path.rglob("*") if file.is_file()} == {tmp_path / meant}
    assert not Path("~").exists()
