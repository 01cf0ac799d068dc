import numpy as np
import pandas as pd
import pytest

from infocurve import InputError
from infocurve.data.encoding import Category, TableEncoding
from infocurve.data.kinds import Table
from infocurve.data.table import encode, table

pytestmark = pytest.mark.filterwarnings("error")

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
        CLEAN.replace("red,1\n", "red,True\n").replace("blue,0\n", "blue,FALSE\n"),
        CLEAN.replace(",", ";").replace(".", ",").replace("red;1\n", "red;1,0\n"),
        CLEAN.replace(",", " "),
        CLEAN.replace(",", "  ").replace(".", ","),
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
        (CLEAN, {"categorical": []}, "'colour' holds 'blue' in row 2"),
        (CLEAN, {"label": "weight"}, "data.task: regression"),
        (CLEAN.replace("\n3,", "\n,"), {}, "'size' has 1 missing cells, the first in row 5"),
        (CLEAN.replace("\n3,", "\nNA,"), {}, "'size' has 1 missing cells"),
        (CLEAN.replace("\n3,", "\ninf,"), {"missing": "median"}, "'size' holds 'inf'"),
        (CLEAN.replace("red,1\n", "red,\n"), {}, "'class' is empty in row 3"),
        (CLEAN.replace("red,1\n", "red,NA\n"), {}, "'class' is empty in row 3"),
        (CLEAN.replace(",1\n", ",0\n"), {}, "needs 2 to"),
        (CLEAN.replace("size,", ","), {}, "first column has no name"),
        (CLEAN.replace("size,", "Unnamed: 0,"), {}, "'unnamed:_0' is a saved index"),
        (CLEAN.replace("red,1\n", "red,-100\n"), {}, "-100, which marks padding, in row 3"),
        (CLEAN + CLEAN, {}, "repeats its header"),
        (CLEAN.replace(",", ";").replace("0.5", "0,5"), {}, "both 1.5 and 0,5"),
        (CLEAN, {"decimal": ","}, "'weight' holds '0.5'"),
        (CLEAN, {"keep": ["size"], "drop": ["Size"]}, "both data.keep and data.drop"),
        (CLEAN, {"sheet": "a"}, "not an Excel workbook"),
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
    with pytest.raises(InputError, match="'a' in row 3"):
        table([path], "y", [], [], "refuse", 0.2)
    frame.assign(X=1).to_parquet(path)
    with pytest.raises(InputError, match="more than one column named 'x'"):
        table([path], "y", [], [], "refuse", 0.2)


def test_a_workbook_gives_the_same(tmp_path):
    expected, path = vars(read(tmp_path, CLEAN)), tmp_path / "table.xlsx"
    frame = pd.read_csv(tmp_path / "table.csv")
    frame.to_excel(path, index=False)
    arguments = [path], "class", [], ["colour"], "refuse", 0.2
    np.testing.assert_equal(vars(table(*arguments)), expected)
    with pd.ExcelWriter(path) as book:
        frame[:10].to_excel(book, sheet_name="pilot", index=False)
        frame.to_excel(book, sheet_name="all", index=False, startrow=1, startcol=2)
    with pytest.warns(UserWarning, match="'pilot' is read, and not 'all'.*data.sheet"):
        assert len(table(*arguments).y_test) == 2
    np.testing.assert_equal(vars(table(*arguments, sheet="all")), expected)
    with pytest.raises(InputError, match=r"no sheet 'final' \(found: pilot, all"):
        table(*arguments, sheet="final")


def test_the_configs_keys_reach_the_reader(tmp_path):
    path = tmp_path / "table.xlsx"
    frame = pd.DataFrame({"id": range(10), "x": ["1,250", "2"] * 5, "y": ["Co"] * 5 + ["CO"] * 5})
    with pd.ExcelWriter(path) as book:
        frame[:4].to_excel(book, sheet_name="pilot", index=False)
        frame.to_excel(book, sheet_name="all", index=False)
    source = Table(kind="table", path=path, label="y", keep=["id"], decimal=",", sheet="all", match_case=True)
    data = source.load([path])
    assert (data.x_train.shape, data.class_names.tolist()) == ((8, 2), ["CO", "Co"])


@pytest.mark.parametrize("column", ["colour", "class"])
def test_names_that_look_alike_are_one_unless_case_matters(tmp_path, column):
    options = {"label": column, "categorical": ["colour"] * (column == "class")}
    mistyped = CLEAN.replace("red,0", "Red,0", 2)
    with pytest.warns(UserWarning, match="'colour': 'Red' is read as 'red'"):
        np.testing.assert_equal(
            vars(read(tmp_path, mistyped, **options)), vars(read(tmp_path, CLEAN, **options))
        )
    apart = read(tmp_path, mistyped, match_case=True, **options)
    assert (apart.x_train.shape[1], apart.classes) == ((5, 2) if column == "class" else (3, 3))


def test_the_file_has_the_same_bytes_whatever_form_the_table_had(tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "Size": rng.normal(size=60).round(13),
            "count": rng.choice([-0.0, 0, 950, 1200, np.nan], 60),
            "flag": rng.random(60) < 0.5,
            "zone": rng.choice([2, 10, np.nan], 60),
            "kind": pd.Categorical(rng.choice(["b", "é", "a"], 60), ["é", "b", "a"]),
            "member": rng.random(60) < 0.5,
            "class": rng.choice([2, 10], 60),
        }
    )
    writers = {
        "a.csv": lambda path: frame.to_csv(path, index=False),
        "b.CSV": lambda path: frame.to_csv(path, index=False, sep=";", decimal=",", lineterminator="\r\n"),
        "c.tsv": lambda path: frame.to_csv(path, index=False, sep="\t", na_rep="NA", encoding="utf-8-sig"),
        "d.parquet": lambda path: frame.astype({"class": "int8"}).to_parquet(path),
        "e.xlsx": lambda path: frame.to_excel(path, index=False, startrow=2),
        "f.jsonl": lambda path: frame.to_json(path, orient="records", lines=True, double_precision=13),
    }
    stored = set()
    for name, write in writers.items():
        write(tmp_path / name)
        table([tmp_path / name], "class", [], ["zone", "kind", "member"], "median", 0.2).save(
            tmp_path / "d.npz"
        )
        stored.add((tmp_path / "d.npz").read_bytes())
    assert len(stored) == 1


def test_an_encoding_that_tells_01_from_1_still_does():
    columns = [Category(name="code", values=["01", "1", "2.0"])]
    encoding = TableEncoding(columns=columns, fills_missing=False, decimal=None, match_case=False)
    assert encode({"code": ["1", "01", "2"]}, encoding).argmax(1).tolist() == [1, 0, 2]


RNG = np.random.default_rng(0)
Y = np.repeat([0, 1, 2], 100)
SORTED = pd.DataFrame({"noise": RNG.normal(size=300).round(2), "class": Y})
NOISY = np.where(RNG.random(300) < 0.3, RNG.integers(3, size=300), Y)
LEAKS = {
    "codes": {"outcome": np.array([7, 3, 5])[Y]},
    "scaled": {"score": Y * 0.37 - 1},
    "names": {"kind": np.array(["x", "y", "z"])[Y]},
    "subclasses": {"kind": [f"{y}-{i % 4}" for i, y in enumerate(Y)]},
    "with gaps": {"outcome": np.where(RNG.random(300) < 0.3, np.nan, Y)},
    "a gap for one class": {"outcome": np.array([np.nan, 1, 2])[Y]},
    "with typos": {"outcome": np.where(np.arange(300) % 150 == 0, 2, Y)},
    "a noisy label": {"label_2": NOISY},
    "one-hot": {"is_a": Y == 0, "is_b": Y == 1},
    "an id": {"ID": np.sort(RNG.permutation(5_000)[:300])},
    "an id in one word": {"PassengerId": Y * 5_000 + RNG.permutation(5_000)[:300]},
    "an id of several rows": {"patient_id": RNG.permutation(75)[np.arange(300) // 4]},
    "a counter": {"zeile": 10 * np.arange(300) + 1000},
    "a counter for each class": {"nummer": 1000 * Y + np.arange(300) % 100},
    "a time": {"collected": RNG.integers(1, 99, 300).cumsum()},
}


@pytest.mark.parametrize("kind", LEAKS)
def test_a_column_that_gives_the_label_away_is_refused_unless_it_is_kept(tmp_path, kind):
    frame = SORTED.assign(**LEAKS[kind]).sample(frac=1, random_state=0)
    text = (frame.sort_index() if kind == "a time" else frame).to_csv(index=False)
    options = {"categorical": list({"kind"} & set(frame)), "missing": "median"}
    with pytest.raises(InputError, match=f"'{next(iter(LEAKS[kind])).lower()}'.*data.drop.*data.keep"):
        read(tmp_path, text, **options)
    assert read(tmp_path, text, keep=list(LEAKS[kind]), **options).x_train.shape[1] > 1


def test_an_id_that_tells_nothing_gets_a_warning(tmp_path):
    with pytest.warns(UserWarning, match="'id' looks like an id"):
        read(tmp_path, SORTED.assign(id=RNG.integers(60, size=300)).to_csv(index=False), categorical=[])


@pytest.mark.parametrize("order", ["class", "salary"])
def test_honest_features_pass_however_strong(tmp_path, order):
    features = {
        "body_mass_index": RNG.integers(15, 45, 300),
        "uric_acid": RNG.integers(100, 400, 300) + 200 * Y,
        "length": RNG.integers(10, size=300) + 10 * Y,
        "salary": RNG.permutation(10**5)[:300] * 7 + 500_003 * Y,
        "rating": np.where(RNG.random(300) < 0.1, RNG.integers(3, size=300), Y),
        "feathers": Y == 1,
        "shop_id": RNG.integers(4, size=300),
        "number": RNG.integers(40, size=300),
        "depth": np.linspace(0, 1, 300),
    }
    text = SORTED.assign(**features).sort_values(order).to_csv(index=False)
    assert read(tmp_path, text, categorical=["shop_id"]).x_train.shape == (240, 13)


@pytest.mark.real_data
def test_a_real_table_saved_in_germany(real_data, tmp_path):
    wine = pd.read_csv(real_data / "tables/wine.csv")
    german, plain = wine.to_csv(index=False, sep=";", decimal=","), wine.to_csv(index=False)
    np.testing.assert_equal(*(vars(read(tmp_path, text, categorical=[])) for text in (german, plain)))
