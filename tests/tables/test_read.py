import gzip
import json
import random

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from infocurve import InputError
from infocurve.tables import objects, text
from infocurve.tables.formats import read_blocks
from infocurve.tables.read import read_cells

CLEAN = 'width,petal_kind,class\n1.5,"a, b",NA\n2,,None\n3,#c,猫\n'
EXPECTED = {"width": ["1.5", "2", "3"], "petal_kind": ["a, b", None, "#c"], "class": ["NA", "None", "猫"]}
SEMICOLONS = CLEAN.replace(",", ";").replace("a; b", "a, b")
SAVED_AS = {
    "clean": CLEAN,
    "semicolons": SEMICOLONS,
    "tabs": SEMICOLONS.replace(";", "\t"),
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n,,\n   \n"),
    "title": "Petals measured\n\n" + CLEAN,
    "padded title": "Petals;;\n;;\n" + SEMICOLONS,
    "header case": CLEAN.replace("width,petal_kind", " Width , Petal Kind"),
    "empty last column": CLEAN.replace("\n", ",\n"),
    "no last newline": CLEAN.rstrip(),
}


def cells(table):
    return {name: [None if pd.isna(cell) else cell for cell in table[name]] for name in table}


@pytest.mark.parametrize("form", SAVED_AS)
def test_every_form_gives_the_clean_table(tmp_path, form):
    (tmp_path / "table.csv").write_bytes(SAVED_AS[form].encode())
    assert cells(read_cells(tmp_path / "table.csv")) == EXPECTED


def test_a_compressed_table(tmp_path):
    (tmp_path / "table.csv.gz").write_bytes(gzip.compress(CLEAN.encode()))
    assert cells(read_cells(tmp_path / "table.csv.gz")) == EXPECTED


def test_decimal_commas_are_not_taken_for_the_separator(tmp_path):
    (tmp_path / "table.csv").write_text("a;b\n1,5;2,5\n3,5;4,5\n")
    assert cells(read_cells(tmp_path / "table.csv")) == {"a": ["1,5", "3,5"], "b": ["2,5", "4,5"]}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"\n,,\n", "is empty"),
        (b"a,b\n", "no rows"),
        (b"a,b", "no rows"),
        (b"a,b\n1,2\n3,4\n5,6,7\n", "has 2 columns, separated by ',', but row 4 has 3: '5,6,7'"),
        (b'a,b\n1,2\n3,"4\n5,6\n', "quote left open in row 3"),
        (b'a,b\n1,"2\n3,4\n5,"6\n7,8\n', "quote left open in row 2"),
        (b"a,b\n1,2\n\na,b\n", "repeats its header in row 4"),
        (b"a,A\n1,2\n", "more than one column named 'a'"),
        ("a,b\né,2\n".encode("latin-1"), "not UTF-8"),
    ],
)
def test_a_bad_table_is_refused_with_its_name_and_the_cause(tmp_path, content, cause):
    (tmp_path / "table.csv").write_bytes(content)
    with pytest.raises(InputError, match=rf"table\.csv.*{cause}"):
        read_cells(tmp_path / "table.csv")


@pytest.mark.parametrize("block", [32, 2**20])
@pytest.mark.parametrize("seed", range(5))
def test_rows_are_numbered_as_a_spreadsheet_shows_them(tmp_path, monkeypatch, block, seed):
    monkeypatch.setattr(text, "BLOCK_BYTES", block)
    monkeypatch.setattr(text, "BYTES_A_COLUMN", 0)
    forms = ["{},x,y", '{},"x\ny",z', "", "  ", ",", ",,"]
    rows = [random.Random(100 * seed + row).choice(forms).format(row) for row in range(4, 60)]
    (tmp_path / "table.csv").write_text("\n".join(['"A\ntitle"', "", "row,a,b", *rows]))
    table = read_cells(tmp_path / "table.csv", ["row"])
    assert len(table) == sum("x" in row for row in rows)
    assert table.index.tolist() == table["row"].astype(int).tolist()


def test_a_workbook_and_aligned_text_have_row_numbers_too(tmp_path):
    pd.DataFrame({"a": [1, None, 3], "b": ["x", None, "007"]}).to_excel(
        tmp_path / "table.xlsx", index=False, startrow=1, startcol=1
    )
    (tmp_path / "table.txt").write_text("\n a    b\n 1    x\n\n 3  007\n")
    for name in "table.xlsx", "table.txt":
        assert read_cells(tmp_path / name).to_dict("index") == {
            3: {"a": "1", "b": "x"},
            5: {"a": "3", "b": "007"},
        }


def test_a_lone_column_keeps_its_spaces_and_needs_no_header(tmp_path):
    (tmp_path / "labels.txt").write_text("sea lion\ncat\nsea lion\nsnow owl\n")
    assert cells(read_cells(tmp_path / "labels.txt", header=False)) == {
        "0": ["sea lion", "cat", "sea lion", "snow owl"]
    }


@pytest.mark.parametrize("name", ["table.jsonl", "table.json", "table.parquet"])
def test_typed_formats_give_the_same_text(tmp_path, name):
    table = pd.DataFrame(EXPECTED).fillna(" ").rename(columns=str.upper)
    if name.endswith("parquet"):
        table.astype("category").to_parquet(tmp_path / name)
    else:
        table.to_json(tmp_path / name, orient="records", lines=name.endswith("l"))
    assert cells(read_cells(tmp_path / name)) == EXPECTED


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r", "\n\n"])
def test_json_lines_may_differ_in_their_keys_and_a_bad_one_is_numbered(tmp_path, monkeypatch, ending):
    monkeypatch.setattr(objects, "BLOCK_CHARACTERS", 25)
    lines = ['{"a":1}', '{"b":2}'] * 4
    (path := tmp_path / "t.jsonl").write_text(ending.join(lines), newline="")
    assert cells(read_cells(path)) == {"a": ["1", None] * 4, "b": [None, "2"] * 4}
    path.write_text(ending.join([*lines, "{"]), newline="")
    with pytest.raises(InputError, match=f"line {8 * len(ending.splitlines()) + 1},"):
        read_cells(path)


@pytest.mark.parametrize("seed", range(4))
def test_rows_longer_than_a_block_are_read_once_each(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(text, "BLOCK_BYTES", 64)
    monkeypatch.setattr(text, "BYTES_A_COLUMN", 0)
    draw = random.Random(seed)
    texts = ["x" + draw.choice(["y", "y", "a\nb"]) * draw.choice([1] * 9 + [300, 9000]) for _ in range(80)]
    pd.DataFrame({"id": range(2, 82), "text": texts}).to_csv(tmp_path / "t.csv", index=False)
    table = read_cells(tmp_path / "t.csv", ["id"])
    assert table["text"].tolist() == texts and table.index.tolist() == [*range(2, 82)]


def test_an_open_quote_in_a_large_file_is_not_taken_for_a_long_cell(tmp_path):
    (tmp_path / "t.csv").write_text('a,b\n1,2\n3,"4\n' + ("5," + "6" * 1000 + "\n") * 5000)
    with pytest.raises(InputError, match="quote left open in row 3"):
        read_cells(tmp_path / "t.csv")


def test_a_wide_table_is_cut_into_no_more_blocks_than_a_narrow_one(tmp_path, monkeypatch):
    """Each block costs some calls for each column, so more blocks would make the time quadratic."""
    monkeypatch.setattr(text, "BLOCK_BYTES", 2**10)
    counts = []
    for columns in 10, 200:
        header = ",".join(f"g{each}" for each in range(columns))
        (tmp_path / "t.csv").write_text("\n".join([header, *[",".join(["-0.1234"] * columns)] * 2500]))
        counts.append(len(list(read_blocks(tmp_path / "t.csv", ()))))
    assert counts == [3, 3]


@pytest.mark.parametrize(
    "index",
    [pd.Index([5, 9, 2], name="id"), pd.RangeIndex(10, 16, 2, name="id"), pd.Index(list("xyz"), name="id")],
)
def test_a_named_index_is_a_column_in_parquet_as_in_csv(tmp_path, index):
    frame = pd.DataFrame({"label": list("aba")}, index)
    frame.to_parquet(tmp_path / "t.parquet", row_group_size=2)
    frame.to_csv(tmp_path / "t.csv")
    assert cells(read_cells(tmp_path / "t.parquet").astype(str)) == cells(read_cells(tmp_path / "t.csv"))
    frame.rename_axis(None).to_parquet(tmp_path / "t.parquet")
    assert list(read_cells(tmp_path / "t.parquet")) == ["label"]


@pytest.mark.parametrize("name", ["t.parquet", "t.jsonl"])
def test_large_ids_beside_a_gap_keep_every_digit(tmp_path, name):
    ids = [2**60 + 1, 2**60 + 2, None]
    pq.write_table(pa.table({"id": ids, "label": list("abc")}), tmp_path / "t.parquet")
    (tmp_path / "t.jsonl").write_text("\n".join(json.dumps({"id": each, "label": "a"}) for each in ids))
    assert [*map(int, read_cells(tmp_path / name)["id"].dropna())] == ids[:2]
