import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import confusion_matrix

from infocurve.errors import InputError
from infocurve.logs import counts
from infocurve.logs.parquet import write_table


def random_log(classes, rows=3000):
    rng = np.random.default_rng(0)
    labels = {
        name: rng.integers(classes, size=rows, dtype=np.int32) for name in ("y_true", "y_pred", "y_clean")
    }
    return pd.DataFrame({"run": rng.choice([7, 2], rows), "step": rng.choice([0, 3, 10**12], rows), **labels})


@pytest.mark.parametrize("label", ["y_true", "y_clean"])
@pytest.mark.parametrize("classes", [3, 50])
@pytest.mark.parametrize("in_order", [True, False])
def test_confusions_match_scikit_learn(tmp_path, monkeypatch, label, classes, in_order):
    monkeypatch.setattr(counts, "BATCH_ROWS", 256)
    log = random_log(classes)
    write_table(log.sort_values(["run", "step"]) if in_order else log, tmp_path / "log.parquet")
    keys, tables = counts.confusions(tmp_path / "log.parquet", classes, label)
    groups = dict(list(log.groupby(["run", "step"])))
    assert list(zip(keys["run"], keys["step"], strict=True)) == list(groups)
    expected = [confusion_matrix(rows[label], rows.y_pred, labels=range(classes)) for rows in groups.values()]
    np.testing.assert_array_equal(tables, expected)


def test_a_class_out_of_range_is_refused(tmp_path):
    write_table(random_log(4), tmp_path / "log.parquet")
    with pytest.raises(InputError, match=r"log\.parquet has 3 in y_true"):
        counts.confusions(tmp_path / "log.parquet", classes=3)


def test_a_damaged_file_is_named(tmp_path):
    path = tmp_path / "log.parquet"
    write_table(random_log(4), path)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(InputError, match=r"log\.parquet is damaged"):
        counts.confusions(path, classes=4)
