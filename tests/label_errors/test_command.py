import io
import re
from base64 import b64decode
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from PIL import Image
from typer.testing import CliRunner

from infocurve import InputError, audit
from infocurve.cli import app
from infocurve.label_errors.exhibits import exhibits

HOSTILE = '</blockquote><script>alert("{{ 7 * 7 }}")</script><img src="x" onerror="x"> & $a$'


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text.append(data)


def pixels(png):
    return np.array(Image.open(io.BytesIO(png)))


def test_the_page_is_offline_and_users_text_stays_text(simulated, tmp_path):
    ids = [f'"><b>{n}' for n in range(600)]
    log = simulated(classes=3, examples=600).record(tmp_path / "<i>log", range(6), ids=ids)
    names = ["<script>a", "$\\frac{b$", "猫"]
    (tmp_path / "classes.txt").write_text("\r\n".join(names), encoding="utf-8-sig")
    Image.new("RGB", (300, 200), "red").save(tmp_path / "red.png")
    pd.DataFrame({"ID": ids, "Text": HOSTILE, "image": "red.png"}).to_csv(tmp_path / "rows.csv")
    flags = [
        "--out",
        tmp_path / "out",
        "--examples",
        tmp_path / "rows.csv",
        "--classes",
        tmp_path / "classes.txt",
    ]
    result = CliRunner().invoke(
        app, ["audit", *map(str, [log, *flags]), "--top", "7"], catch_exceptions=False
    )

    expected = audit(log, classes=names)
    assert f"About {expected.rate:.1%} of 600 labels" in result.output and "assumes" in result.output
    assert_frame_equal(pd.read_parquet(tmp_path / "out/suspects.parquet"), expected.suspects)
    assert pd.read_parquet(tmp_path / "out/rate.parquet").rate_high.item() == expected.rate_high
    for true, label, share in pd.read_parquet(tmp_path / "out/transitions.parquet").itertuples(index=False):
        assert expected.transitions.loc[true, label] == share

    page = Page(tmp_path / "out/audit.html")
    assert page.text.count(HOSTILE) == 7 and {*names, expected.suspects.id[0], "<i>log"} <= set(page.text)
    assert not {tag for tag, _ in page.tags} & {"script", "link", "a", "i"}
    sources = [attributes["src"] for _, attributes in page.tags if "src" in attributes]
    assert len(sources) == 8 and all(source.startswith("data:image/png") for source in sources)
    assert (pixels(b64decode(re.sub(".*,", "", sources[1]))) == [255, 0, 0]).all()


@pytest.mark.parametrize("shape", [(8, 8), (64,), (1, 8, 8), (3, 8, 8), (8, 8, 3)])
def test_an_array_of_pictures_is_indexed_by_id(tmp_path, shape):
    np.savez(tmp_path / "x.npz", x=np.stack([np.full(shape, 10 * n, np.uint8) for n in range(5)]), y=range(5))
    shown = exhibits(tmp_path / "x.npz", [3, 1])
    assert [pixels(each.png).tolist() for each in shown] == [np.full((8, 8, 3), n).tolist() for n in (30, 10)]


def test_a_folders_pictures_answer_to_their_paths_and_stems(tmp_path):
    (tmp_path / "cats").mkdir()
    Image.new("L", (4, 4), 9).save(tmp_path / "cats/7.png")
    with pytest.warns(UserWarning, match="lacks 1 of the suspects, such as 8"):
        shown = exhibits(tmp_path, ["cats/7.png", 7, 8])
    assert [bool(each.png) for each in shown] == [True, True, False]
    with pytest.raises(InputError, match="none of the suspects"):
        exhibits(tmp_path, [8])


def test_an_empty_text_cannot_shift_the_rows_after_it(tmp_path):
    pd.DataFrame({"text": ["a", "b\n\nb", "c"]}).to_csv(path := tmp_path / "texts.csv", index=False)
    assert exhibits(path, [2])[0].text == "c"
    pd.DataFrame({"text": ["a", "", "c", "d"]}).to_csv(path, index=False)
    with pytest.raises(InputError, match="empty row"):
        exhibits(path, [2])
