import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import confusion_matrix

from infocurve.logs import counts
from infocurve.storage import parquet
from infocurve.storage.parquet import open_table, write_table


def random_log(classes, rows=3000):
    rng = np.random.default_rng(0)
    labels = {
        name: rng.integers(classes, size=rows, dtype=np.int32) for name in ("y_true", "y_pred", "y_clean")
    }
    return pd.DataFrame({"run": rng.choice([7, 2], rows), "step": rng.choice([0, 3, 10**12], rows), **labels})


@pytest.mark.parametrize("label", ["y_true", "y_clean"])
@pytest.mark.parametrize("classes", [3, 50])
@pytest.mark.parametrize("in_order", [True, False])
def test_tables_match_scikit_learn(tmp_path, monkeypatch, label, classes, in_order):
    for module in counts, parquet:
        monkeypatch.setattr(module, "BATCH_ROWS", 256)
    log, keys, pair = random_log(classes), ["run", "step"], (label, "y_pred")
    write_table(log.sort_values(keys) if in_order else log, tmp_path / "log.parquet")
    groups = dict(list(log.groupby(keys)))
    with open_table(tmp_path / "log.parquet") as file:
        batches = parquet.parquet_batches(file, [*keys, *pair])
        (tally,) = counts.count(batches, keys, [pair], list(groups).index, lambda _, value: value)
    for point, rows in enumerate(groups.values()):
        table = np.zeros((classes, classes), int)
        table[tally[point].rows, tally[point].columns] = tally[point].counts
        np.testing.assert_array_equal(
            table, confusion_matrix(rows[label], rows.y_pred, labels=range(classes))
        )
