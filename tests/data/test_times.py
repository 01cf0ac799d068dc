"""Dates and durations among a table's features."""

from datetime import date, datetime

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from infocurve import InputError
from infocurve.data.encoding import Category, Number, TableEncoding
from infocurve.data.table import encode, table

RANDOM = np.random.default_rng(0)
DAYS = RANDOM.integers(0, 365, 60)
LABELS = RANDOM.integers(0, 2, 60)
DATES = pd.Series(pd.Timestamp("2024-01-01") + pd.to_timedelta(DAYS, "D"))
UNITS = ["s", "ms", "us", "ns"]
FORMS = {
    **{unit: DATES.dt.as_unit(unit) for unit in UNITS},
    "zone": DATES.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"),
    "date": DATES.dt.date,
    "text": DATES.dt.strftime("%Y-%m-%d"),
    "slashes": DATES.dt.strftime("%Y/%m/%d"),
    "ISO": DATES.dt.strftime("%Y-%m-%dT02:00:00+02:00"),
}


def trained(tmp_path, column, categorical=(), index=None):
    frame = pd.DataFrame({"when": column, "label": LABELS})
    (frame if index is None else frame.set_axis(index)).to_parquet(tmp_path / "t.parquet")
    data = table([tmp_path / "t.parquet"], "label", [], list(categorical), "refuse", 0.2)
    return data, TableEncoding.model_validate_json(data.encoding)


def standardised(data):
    return (DAYS - DAYS[data.rows_train].mean()) / DAYS[data.rows_train].std()


def stored(column):
    return TableEncoding(columns=[column], fills_missing=False, decimal=None, match_case=False)


@pytest.mark.parametrize("form", FORMS)
def test_a_date_is_one_feature_in_every_form(tmp_path, form):
    data, encoding = trained(tmp_path, FORMS[form])
    assert_allclose(data.x_train[:, 0], standardised(data)[data.rows_train], atol=1e-6)
    for rows in FORMS.values():
        assert_allclose(encode(pd.DataFrame({"when": rows}), encoding)[:, 0], standardised(data), atol=1e-6)
    assert encode({"when": date(2024, 3, 1)}, encoding) == encode({"when": datetime(2024, 3, 1)}, encoding)


def test_durations_and_categorical_dates_do_not_depend_on_their_unit(tmp_path):
    durations = DATES - DATES.min()
    data, encoding = trained(tmp_path, durations.dt.as_unit("ns"))
    found = encode(pd.DataFrame({"when": durations.dt.as_unit("s")}), encoding)
    assert_allclose(found[:, 0], standardised(data), atol=1e-6)
    data, encoding = trained(tmp_path, FORMS["ns"][DAYS % 3].to_numpy(), ["when"])
    found = encode(pd.DataFrame({"when": FORMS["s"][DAYS % 3].to_numpy()}), encoding)
    assert_allclose(found[data.rows_train], data.x_train)


@pytest.mark.parametrize("cell", ["01/02/2024", 1_700_000_000, pd.Timedelta(days=1)])
def test_what_may_not_be_the_date_that_it_seems_is_refused(tmp_path, cell):
    with pytest.raises(InputError, match="'when' must hold dates, such as 2024-12-31"):
        encode({"when": cell}, trained(tmp_path, DATES)[1])


@pytest.mark.parametrize("unit", UNITS)
def test_weights_that_were_trained_on_bare_counts_get_those_counts(unit):
    counts = FORMS[unit].astype("int64")
    number = Number(name="when", mean=counts.mean(), deviation=counts.std(ddof=0), median=counts.median())
    category = Category(name="when", values=[str(count) for count in sorted(set(counts))])
    for given in UNITS:
        rows = pd.DataFrame({"when": FORMS[given]})
        assert_allclose(encode(rows, stored(number))[:, 0], (DAYS - DAYS.mean()) / DAYS.std(), atol=1e-6)
        assert encode(rows, stored(category)).argmax(1).tolist() == np.unique_inverse(DAYS)[1].tolist()


def test_dates_are_refused_for_a_column_of_small_numbers():
    with pytest.raises(InputError, match="holds dates, and in training it held numbers"):
        encode({"when": datetime(2024, 1, 1)}, stored(Number(name="when", mean=40, deviation=9, median=40)))


def test_the_index_that_pandas_saved_is_no_feature(tmp_path):
    _, encoding = trained(tmp_path, DATES, index=pd.Index(DAYS, name="patient"))
    assert [column.name for column in encoding.columns] == ["when"]


def test_a_date_that_does_not_exist_is_named(tmp_path):
    faulty = FORMS["text"].where(DATES.index != 7, "2024-13-01")
    with pytest.raises(InputError, match="'2024-13-01' in row 8"):
        trained(tmp_path, faulty)
    with pytest.raises(InputError, match="'2024-13-01' in row 8"):
        encode(pd.DataFrame({"when": faulty}), trained(tmp_path, DATES)[1])
