import io
from base64 import b64decode

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from PIL import Image
from typer.testing import CliRunner

from infocurve import InputError, audit
from infocurve.cli import app
from infocurve.data.given_labels import read_labels
from infocurve.data.table import table
from infocurve.label_errors.exhibits import Examples, exhibit


def exhibits(source, ids, audited=None):
    examples = Examples(source, audited)
    examples.check_has(ids)
    return examples.exhibits(ids)


def pixels(exhibit):
    return np.array(Image.open(io.BytesIO(b64decode(exhibit.url.partition(",")[2]))))


def test_a_sheet_that_is_filled_in_gives_labels_to_train_on_and_is_never_overwritten(simulated, tmp_path):
    run, out = simulated(classes=3, examples=600), tmp_path / "out"
    log = run.record(tmp_path / "log", range(6))

    def command(*flags):
        arguments = ["audit", *map(str, [log, "--out", out, *flags])]
        return CliRunner().invoke(app, arguments, catch_exceptions=False).output

    assert "The run contradicts" in command() and not (out / "labels.csv").exists()
    found, sheet = audit(log), pd.read_csv(out / "to_check.csv")
    assert_frame_equal(pd.read_parquet(out / "suspects.parquet"), found.suspects)
    sheet.assign(correct_label=run.clean[sheet["id"]]).to_csv(out / "to_check.csv", sep=";")
    saved, checked = (out / "to_check.csv").read_bytes(), found.checked(out / "to_check.csv")
    assert "to_check.csv may hold new answers" in command()
    pd.read_csv(out / "to_check.csv", sep=";")[["id", "correct_label"]].to_csv(out / "bare.csv")
    assert "without the sample's seed and draw" in command("--checked", out / "bare.csv", "--out", tmp_path)
    assert checked.summary() in command("--checked", out / "to_check.csv", "--sample", 260)
    assert (out / "to_check.csv").read_bytes() == saved
    assert pd.read_csv(out / "to_check_2.csv")["correct_label"].count() == 200
    assert pd.read_parquet(out / "rate.parquet").rate_high.item() == checked.rate_high < 0.3
    for true, label, share in pd.read_parquet(out / "transitions.parquet").itertuples(index=False):
        assert checked.transitions.loc[true, label] == share

    edited = (out / "labels.csv").read_bytes() + b"\n"
    assert checked.summary() in command()
    assert (out / "class_rates.parquet").exists() and not list(out.glob("labels_*"))
    (out / "labels.csv").write_bytes(edited)
    with pytest.warns(UserWarning, match="may have been edited"):
        command("--checked", out / "to_check.csv")
    assert (out / "labels_edited_1.csv").read_bytes() == edited

    pd.DataFrame({"x": range(600), "kind": run.labels}).to_csv(tmp_path / "data.csv", index=False)
    dataset = table([tmp_path / "data.csv"], "kind", [], [], "refuse", 0.2)
    trained_on, _ = read_labels(out / "labels.csv", None, None, dataset)
    assert (trained_on == checked.labels["corrected"][dataset.rows_train]).all()
    assert np.mean(trained_on != run.clean[dataset.rows_train]) < run.wrong.mean() / 3


@pytest.mark.parametrize("shape", [(8, 8), (64,), (1, 8, 8), (3, 8, 8), (8, 8, 3)])
def test_an_array_of_pictures_is_indexed_by_id(tmp_path, shape):
    np.savez(tmp_path / "x.npz", x=np.stack([np.full(shape, 10 * n, np.uint8) for n in range(5)]), y=range(5))
    shown = exhibits(tmp_path / "x.npz", [3, 1])
    assert [pixels(each).tolist() for each in shown] == [np.full((8, 8, 3), n).tolist() for n in (30, 10)]


def stored(image, **options):
    image.save(file := io.BytesIO(), "png", **options)
    return file.getvalue()


HALF = np.arange(64).reshape(8, 8) >= 32
FAINT = {
    "black on nothing": np.dstack([0 * HALF] * 3 + [255 * HALF]).astype(np.uint8),
    "white on nothing": np.dstack([255 + 0 * HALF, 255 * HALF]).astype(np.uint8),
    "16 bits": (1000 + 3000 * HALF).astype(np.uint16),
}


@pytest.mark.parametrize(
    "picture",
    [
        *FAINT.values(),
        *(stored(Image.fromarray(each)) for each in FAINT.values()),
        stored(Image.fromarray(HALF.astype(np.uint8)), transparency=0),
        FAINT["black on nothing"].transpose(2, 0, 1),
        np.where(np.eye(8, k=3), np.nan, HALF - 0.5),
    ],
    ids=range(9),
)
def test_a_picture_that_is_transparent_or_has_more_bits_can_be_seen(picture):
    shown = pixels(exhibit(picture=picture)).astype(int)
    assert (abs(shown[0, 0] - shown[7, 7]) > 250).all()


def test_a_folders_pictures_answer_to_their_paths_and_stems(tmp_path):
    (tmp_path / "cats").mkdir()
    Image.new("L", (4, 4), 9).save(tmp_path / "cats/7.png")
    with pytest.warns(UserWarning, match="lacks 1 of the examples, such as 8"):
        shown = exhibits(tmp_path, ["cats/7.png", 7, 8])
    assert [bool(each.url) for each in shown] == [True, True, False]
    with pytest.raises(InputError, match="none of the examples"):
        exhibits(tmp_path, [8])


@pytest.mark.parametrize(("examples", "classes", "noise"), [(12, 2, 0), (300, 2, 0.2), (300, 10, 0.5)])
def test_rows_in_another_order_are_told_by_their_labels(tmp_path, examples, classes, noise):
    random, path = np.random.default_rng(0), tmp_path / "rows.csv"
    clean = np.arange(examples) % classes
    noisy = (clean + (random.random(examples) < noise) * random.integers(1, classes, examples)) % classes
    audited = pd.DataFrame({"id": range(examples), "label": noisy})
    rows = pd.DataFrame({"x": range(examples), "y": "far", "Label": [f"class {n}" for n in clean]})
    rows.to_csv(path, index=False)
    assert exhibits(path, [7], audited)[0].text == "x: 7; y: far"
    shuffled = rows.sample(frac=1, random_state=1)
    shuffled.to_csv(path, index_label="id")
    assert exhibits(path, [7], audited)[0].text == "x: 7; y: far"
    shuffled.to_csv(path, index=False)
    with pytest.raises(InputError, match="only by chance"):
        exhibits(path, [7], audited)


def test_an_empty_text_cannot_shift_the_rows_after_it(tmp_path):
    pd.DataFrame({"text": ["a", "b\n\nb", "c"]}).to_csv(path := tmp_path / "texts.csv", index=False)
    assert exhibits(path, [2])[0].text == "c"
    pd.DataFrame({"text": ["a", "", "c", "d"]}).to_csv(path, index=False)
    with pytest.raises(InputError, match="empty row"):
        exhibits(path, [2])
