import numpy as np
import pandas as pd
import pytest

from infocurve.data.table import table
from infocurve.errors import InputError

ROWS = [f"{i},{i * i % 7}.5,{'red' if i % 3 else 'blue'},{i % 2}" for i in range(20)]
CLEAN = "\n".join(["size,weight,colour,class", *ROWS]) + "\n"


def read(tmp_path, text, **options):
    (tmp_path / "table.csv").write_bytes(text.encode())
    defaults = {
        "label": "class",
        "drop": [],
        "categorical": ["colour"],
        "missing": "refuse",
        "test_share": 0.2,
    }
    return table([tmp_path / "table.csv"], **defaults | options)


def test_numbers_are_standardised_by_the_training_rows_and_categories_are_one_hot(tmp_path):
    data = read(tmp_path, CLEAN)
    assert (data.x_train.shape, data.x_test.shape) == ((16, 4), (4, 4))
    np.testing.assert_allclose(data.x_train[:, :2].mean(axis=0), 0, atol=1e-6)
    np.testing.assert_allclose(data.x_train[:, :2].std(axis=0), 1, atol=1e-6)
    x, y = np.concatenate([data.x_train, data.x_test]), np.concatenate([data.y_train, data.y_test])
    by_size = x[:, 0].argsort()
    assert y[by_size].tolist() == [i % 2 for i in range(20)]
    assert x[by_size, 2].tolist() == [i % 3 == 0 for i in range(20)]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace(",", ";"),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "Measurements\n\n" + CLEAN.replace("\n5,", "\n,,,\n\n5,"),
        CLEAN.replace("size,weight,colour,class", " Size, WEIGHT ,Colour,Class"),
        CLEAN.replace("red,1\n", "red,1.0\n"),
    ],
)
def test_a_table_as_people_save_it_gives_the_clean_result(tmp_path, text):
    np.testing.assert_equal(vars(read(tmp_path, text)), vars(read(tmp_path, CLEAN)))


def test_parquet_gives_the_same(tmp_path):
    expected = read(tmp_path, CLEAN)
    pd.read_csv(tmp_path / "table.csv").to_parquet(tmp_path / "table.parquet")
    np.testing.assert_equal(
        vars(table([tmp_path / "table.parquet"], "class", [], ["colour"], "refuse", 0.2)), vars(expected)
    )


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (CLEAN, {"label": "kind"}, "no column 'kind'"),
        (CLEAN, {"categorical": []}, "'colour' holds 'blue' in data row 1"),
        (CLEAN, {"label": "weight"}, "regression target"),
        (CLEAN.replace("\n3,", "\n,"), {}, "'size' has 1 missing cells, the first in data row 4"),
        (CLEAN.replace("\n3,", "\nNA,"), {}, "'size' has 1 missing cells"),
        (CLEAN.replace("\n3,", "\ninf,"), {"missing": "median"}, "'size' holds 'inf'"),
        (CLEAN.replace("red,1\n", "red,\n"), {}, "'class' is empty in data row 2"),
        (CLEAN.replace("red,1\n", "red,NA\n"), {}, "'class' is empty in data row 2"),
        (CLEAN.replace(",1\n", ",0\n"), {}, "needs 2 to"),
        (CLEAN.replace("size,", ","), {}, "first column has no name"),
    ],
)
def test_what_cannot_be_used_is_refused_by_name(tmp_path, text, options, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text, **options)


def test_missing_cells_take_the_training_median_when_asked(tmp_path):
    text = "x,class\n" + "".join(f"{x},{i % 2}\n" for i, x in enumerate([1, 1, 1, 1, 1, 1, "", 9, 9, 1]))
    data = read(tmp_path, text, categorical=[], missing="median")
    assert np.unique(np.concatenate([data.x_train, data.x_test]), return_counts=True)[1].tolist() == [8, 2]


def test_a_column_that_is_constant_in_training_keeps_its_scale(tmp_path):
    for odd in range(10):
        text = "x,class\n" + "".join(f"{0.2 if i == odd else 0.1},{i % 2}\n" for i in range(10))
        assert np.abs(read(tmp_path, text, categorical=[], test_share=0.3).x_test).max() < 5


def test_a_parquet_tables_index_and_repeated_names_are_no_trouble(tmp_path):
    path, frame = (
        tmp_path / "t.parquet",
        pd.DataFrame({"x": [*"12a45"], "y": [0, 1, 0, 1, 0]}, index=[*"vwxyz"]),
    )
    frame.to_parquet(path)
    with pytest.raises(InputError, match="'a' in data row 3"):
        table([path], "y", [], [], "refuse", 0.2)
    frame.assign(X=1).to_parquet(path)
    with pytest.raises(InputError, match="more than one column named 'x'"):
        table([path], "y", [], [], "refuse", 0.2)
