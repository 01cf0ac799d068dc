"""Logs as users bring them: each form gives the clean file's result, or a message with the cause."""

import csv
import gzip
import json
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pandas.testing import assert_frame_equal
from scipy.stats import entropy
from sklearn.metrics import accuracy_score, mutual_info_score

from infocurve import InputError, trajectory
from infocurve.logs import classes, counts, predictions, scores, sources
from infocurve.storage import parquet as stored
from infocurve.storage import schemas
from infocurve.storage.parquet import write_table
from infocurve.tables import objects

# LOG has a class that is only a label, and one that is only a prediction.
pytestmark = pytest.mark.filterwarnings("ignore:.*examples are few")

RNG = np.random.default_rng(0)
LOG = pd.DataFrame(
    {
        "run": np.repeat(["a'b", "猫"], 90),
        "step": np.tile(np.repeat([0, 5, 1200], 30), 2),
        "y_true": RNG.choice(["None", "NA", "#1", "<b>"], 180),
        "y_pred": RNG.choice(["None", "NA", "#1", "$x_1$"], 180),
    }
)
CSV = LOG.to_csv(index=False, lineterminator="\n")
JSON_LINES = LOG.to_json(orient="records", lines=True)


def text(content, name="log.csv"):
    def write(folder):
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return folder / name

    return write


def parquet(table):
    def write(folder):
        pq.write_table(pa.table(table), folder / "log.parquet", row_group_size=50)
        return folder / "log.parquet"

    return write


def arrays(**content):
    def write(folder):
        np.savez(folder / "log.npz", **content)
        return folder / "log.npz"

    return write


def workbook(folder):
    with pd.ExcelWriter(folder / "log.xlsx") as book:
        pd.DataFrame({"about": ["an experiment"]}).to_excel(book, sheet_name="notes")
        LOG.to_excel(book, sheet_name="log", index=False, startrow=2, startcol=1)
    return folder / "log.xlsx"


def assert_matches_scikit_learn(point, y_true, y_pred):
    h_label, h_pred = (entropy(pd.Series(values).value_counts()) for values in (y_true, y_pred))
    shared = mutual_info_score(y_true, y_pred)
    measured = point[["error", "h_pred", "h_pred_given_label", "h_label_given_pred", "mutual_information"]]
    expected = [1 - accuracy_score(y_true, y_pred), h_pred, h_pred - shared, h_label - shared, shared]
    assert list(measured) == pytest.approx(expected, abs=1e-9, rel=0)


def test_each_point_matches_scikit_learn():
    table = trajectory(LOG).set_index(["run", "step"])
    assert list(table.index) == sorted(LOG.groupby(["run", "step"]).groups)
    assert set(table.classes) == {5}
    for key, rows in LOG.groupby(["run", "step"]):
        assert_matches_scikit_learn(table.loc[key], rows.y_true, rows.y_pred)


@pytest.mark.real_data
@pytest.mark.parametrize(
    ("name", "accuracy"),
    [
        ("mnist.csv", 0.9913),
        ("cifar10.csv", 0.9294),
        ("cifar100.csv", 0.6929),
        ("cifar10_probabilities.npz", 0.9294),
    ],
)
def test_published_predictions(real_data, name, accuracy):
    path = real_data / "predictions" / name
    log = pd.read_csv(path) if path.suffix == ".csv" else np.load(path)
    point = trajectory(path).iloc[0]
    assert 1 - point.error == pytest.approx(accuracy, abs=1e-9)
    y_pred = log["y_pred"] if "y_pred" in log else log["probabilities"].argmax(1)
    assert_matches_scikit_learn(point, log["y_true"], y_pred)


FORMS = {
    "CSV": text(CSV),
    "semicolons": text(CSV.replace(",", ";")),
    "tabs": text(CSV.replace(",", "\t"), "log.TSV"),
    "byte-order mark and CRLF": text("\ufeff" + CSV.replace("\n", "\r\n")),
    "empty rows": text(CSV.replace("\n", "\n\n,,,\n  \n")),
    "title": text("Predictions, by run, by step, in March\n\n" + CSV),
    "header case and spaces": text(CSV.replace("run,step,y_true,y_pred", "RUN, Step ,Y True,y-pred")),
    "spaces after commas": text(CSV.replace(",", ", ")),
    "quotes after spaces": text(LOG.to_csv(index=False, quoting=csv.QUOTE_ALL).replace(",", ", ")),
    "NumPy's header": text("# " + CSV),
    "epoch": text(CSV.replace("step", "epoch")),
    "an index column": text(LOG.to_csv()),
    "shuffled": text(LOG.sample(frac=1, random_state=0).to_csv(index=False)),
    "gzip": text(gzip.compress(CSV.encode()), "log.csv.gz"),
    "a name like a pattern": text(CSV, "[a]*'?.csv"),
    "JSON Lines": text(JSON_LINES, "log.jsonl"),
    "JSON Lines called .json": text(JSON_LINES, "log.json"),
    **{
        f"JSON, pandas' {layout}": text(LOG.to_json(orient=layout, indent=indent), "log.json")
        for layout, indent in {"records": 0, "columns": 2, "index": 0, "split": 0, "table": 2}.items()
    },
    "an indented JSON array called .jsonl": text(LOG.to_json(orient="records", indent=1), "log.jsonl"),
    "a JSON object of arrays": text(json.dumps(LOG.to_dict("list") | {"notes": [1, 2]}), "log.json"),
    "spaces": text("# " + CSV.replace(",", " "), "log.txt"),
    "aligned by spaces": text("Predictions in March\n" + LOG.to_string(index=False), "log.txt"),
    "workbook": workbook,
    "Parquet": parquet(LOG),
    "Parquet of categories": parquet(LOG.astype("category")),
    "Parquet of string views": parquet(
        {name: pa.array(map(str, LOG[name]), pa.string_view()) for name in LOG}
    ),
    "DataFrame of categories": lambda _: LOG.astype("category"),
    "NPZ": arrays(**{name: np.array(LOG[name].tolist()) for name in LOG}),
    "DataFrame of objects": lambda _: LOG.astype(object),
    "DataFrame with keys in its index": lambda _: LOG.set_index(["run", "step"]),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_table(tmp_path, monkeypatch, form):
    expected = trajectory(LOG)
    for module, size in [
        (counts, "BATCH_ROWS"),
        (sources, "BATCH_ROWS"),
        (stored, "BATCH_ROWS"),
        (objects, "BLOCK_CHARACTERS"),
        (scores, "BATCH_ROWS"),
    ]:
        monkeypatch.setattr(module, size, 37)
    assert_frame_equal(trajectory(FORMS[form](tmp_path)), expected, check_exact=True)


@pytest.mark.parametrize(
    "write",
    [
        text("y_true,y_pred\n1,1.0\n0,0e0\n1,+0\n"),
        text("y_true,y_pred\n1,True\n0,false\n1,FALSE\n"),
        text(
            '{"y_true":1,"y_pred":"1"}\n{"y_true":0.0,"y_pred":false}\n{"y_pred":0,"y_true":1}', "log.jsonl"
        ),
        parquet({"y_true": [True, False, True], "y_pred": [Decimal("1.0"), Decimal(0), Decimal(0)]}),
        parquet({"y_true": [2**62 + 1, 2**62, 2**62 + 1], "y_pred": [2**62 + 1, 2**62, 2**62]}),
        arrays(y_true=np.array([1, -1, 1], np.int8), y_pred=np.array([1, -1, -1], ">f4")),
        arrays(y_true=np.array([1, 0, 1], np.uint64), y_pred=np.array([[1], [0], [0]], np.float16)),
        arrays(y_true=np.array([b"b", b"a", b"b"]), y_pred=["b", "a", "a"]),
        arrays(y_true=[1, 0, 1], logits=[[-np.inf, 2], [1, 0], [3, 2]]),
        arrays(y_true=np.eye(2)[[1, 0, 1]], probabilities=[[0.1, 0.9], [0.6, 0.4], [1, 0]]),
        arrays(y_true=[1, 0, 1], probabilities=[0.9, 0.1, 0.4]),
        arrays(y_true=[1, 0, 1], logits=[[0.3], [-1], [-2]], step=0),
        text("y_true,y_pred\nyes,1\nno,0\nyes,0\n"),
        text("y_true,y_pred\n01,1\n00,0\n01,0\n"),
        text("y_true;y_pred\n1,0;1\n0,0;0\n1,0;0\n"),
        text("y_true,prob_0,prob_1\n1,.1,.9\n0,.6,.4\n1,1,0\n"),
        text("Logit[1];y_true;Logit[0]\n2,5;1;-1\n0,25;0;0,5\n-3;1;-2\n"),
        text("y_true,PROB_DOG,PROB_CAT\ndog,.9,.1\ncat,.4,.6\ndog,0,1\n"),
        text("y_true,a cat_score,dog_score\ndog,1,9\na cat,6,4\ndog,1,0\n"),
        text("y_true,p1,p2\n2,.1,.9\n1,.6,.4\n2,1,0\n"),
        text("y_true,y_prob\n1,.9\n0,.4\n1,.1\n"),
        text('y_true,probs\n1,"[0.1, 0.9]"\n0,[0.6 0.4]\n1,[1. 0.]\n'),
        text(
            '{"y_true":1,"logits":[0,1]}\n{"y_true":0,"logits":[1,0.5]}\n{"y_true":1,"logits":[1,0]}',
            "l.jsonl",
        ),
        text('{"step":0,"y_true":[1,0,1],"logits":[[0,1],[1,0],[1,0]]}', "log.json"),
        parquet({"y_true": [1, 0, 1], "probabilities": [[0.1, 0.9], [0.6, 0.4], [1, 0]]}),
        lambda _: pd.DataFrame([[0.1, 0.9], [0.6, 0.4], [1, 0]]).assign(y_true=[1, 0, 1]),
        lambda _: pd.DataFrame({"y_true": [1, 0, 1], "logits": list(np.eye(2)[[1, 0, 0]])}),
    ],
)
def test_spellings_of_one_prediction(tmp_path, write):
    (point,) = trajectory(write(tmp_path)).itertuples()
    assert (point.step, point.examples, point.classes) == (0, 3, 2)
    assert (point.error, point.h_pred_given_label) == pytest.approx((1 / 3, 2 / 3 * np.log(2)))


@pytest.mark.parametrize("named", ["prob", "prob_1", "prob_0"])
def test_naming_one_column_of_scores_names_them_all(named):
    log = pd.DataFrame({"y_true": [1, 0, 1], "y_pred": 7, "prob_0": [0.1, 0.6, 1], "prob_1": [0.9, 0.4, 0]})
    assert trajectory(log, columns={"y_pred": named}).error.item() == 1 / 3


def test_steps_may_have_decimal_commas(tmp_path):
    log = text("epoch;y_true;y_pred\n0,5;0;1\n1;1;1\n0,125;1;1\n")(tmp_path)
    assert trajectory(log).step.tolist() == [0.125, 0.5, 1]


def test_json_lines_keep_dates_as_text_and_integers_exact(tmp_path):
    rows = [{"run": "2024-01-01", "y_true": 2**70 + i, "y_pred": 2**70} for i in range(2)]
    (point,) = trajectory(text("\n".join(map(json.dumps, rows)), "log.jsonl")(tmp_path)).itertuples()
    assert (point.run, point.error) == ("2024-01-01", 0.5)


def test_an_npz_may_stack_its_steps(tmp_path):
    stacked = np.array([[0, 0, 0], [1, 0, 1]])
    for given in ({"y_pred": stacked}, {"logits": np.eye(2)[stacked]}):
        table = trajectory(arrays(y_true=[1, 0, 1], epoch=[0.5, 3], run="a", **given)(tmp_path))
        assert table[["run", "step", "error"]].to_numpy().tolist() == [["a", 0.5, 2 / 3], ["a", 3, 0]]


def test_columns_can_be_named():
    renamed = LOG.rename(columns={"y_true": "Gold Label", "y_pred": "guess", "run": "seed"}).assign(y_true=0)
    columns = {"y_true": "Gold Label", "y_pred": "guess", "run": "seed"}
    assert_frame_equal(trajectory(renamed, columns=columns), trajectory(LOG))
    with pytest.raises(InputError, match=r"no column fold for the run.*--run-column"):
        trajectory(LOG, columns={"run": "fold"})
    with pytest.raises(InputError, match="'label' is not a column's role"):
        trajectory(LOG, columns={"label": "y_true"})


def test_arrays_are_not_taken_for_logs():
    with pytest.raises(InputError, match="a DataFrame or a path, but this is of type list"):
        trajectory({"y_true": [0, 1], "y_pred": [1, 1]})


def test_the_pipelines_predictions_are_a_log(tmp_path):
    keys = [["spirals"] * 6, [0.1] * 2 + [0.2] * 4, [2, 2, 10, 10, 2, 2], [0] * 6]
    labels = [[0, 1] * 3, [0, 0] * 3, [0, 0] * 3]
    for name, kinds in {"predictions": ["symmetric"] * 6, "kinds": ["symmetric"] * 5 + ["pair"]}.items():
        write_table(
            pa.table([*keys, *labels, kinds], schema=schemas.PREDICTIONS), tmp_path / f"{name}.parquet"
        )
    assert trajectory(tmp_path / "kinds.parquet")["noise_kind"].count() == 1
    table = trajectory(tmp_path / "predictions.parquet")
    assert table[["noise", "run"]].to_numpy().tolist() == [[0.1, "2"], [0.2, "2"], [0.2, "10"]]
    assert (set(table.experiment), set(table.error), set(table.error_clean)) == ({"spirals"}, {0.5}, {0})


def test_many_classes_need_no_dense_table():
    labels = np.arange(50_000)
    point = trajectory(pd.DataFrame({"y_true": labels, "y_pred": labels // 2}), intervals=False).iloc[0]
    assert (point.classes, point.h_pred) == (50_000, pytest.approx(np.log(25_000)))


@pytest.mark.parametrize(
    ("write", "cause"),
    [
        (lambda folder: folder / "log.csv", "does not exist"),
        (text(""), "is empty"),
        (text("", "log.parquet"), "is empty"),
        (text("y_true,y_pred\n"), "has no rows"),
        (text("\n", "log.jsonl"), "has no rows"),
        (text("x", "log.pkl"), "no known format"),
        (text("y_true,guess\n0,1\n"), r"no column y_pred .*found: y_true, guess.*--pred-column"),
        (text("y_true,y_pred,Y_pred\n0,1,1\n"), "more than one column named 'y_pred'"),
        (text("y_true,y_pred\n0,1\n1,\n"), "empty cell in y_pred, in data row 2"),
        (text("y_true,y_pred\n0,1\n1\n"), "has 2 columns.*row 3 has 1"),
        (text("y_true,y_pred\n0,1\ny_true,y_pred\n"), "repeats its header"),
        (text("step,y_true,y_pred\n0,0,1\nstep,y_true,y_pred\n"), "repeats its header"),
        (text("y_true,p_0,p_1\n0,0,1\n\ufeffy_true,p_0,p_1\n"), "repeats its header"),
        (text("y_true y_pred\ncat cat\nsea lion cat\n"), "separated by ' ', but row 3 has 3"),
        (text("y_true,prob_0,prob_1\n2,0,1\n"), "classes 0 to 1, but one label is '2'"),
        (text("y_true,prob_0,prob_1\n1,,1\n"), "NaN or infinite scores in row 1"),
        (text("y_true,p1,p2\n1,3,1\n"), "not probabilities"),
        (text("y_true,prob\n1,93\n"), "93, but a probability"),
        (text("y_true,y_score\n1,0.2\n"), "no known threshold"),
        (text("y_true,guess,prob\n1,0,0.9\n"), "no column y_pred"),
        (text("h_pred,h_pred_given_label,fano_gap\n1,0,0\n"), "trajectory that infocurve wrote"),
        (text('[{"y_true":0,"y_pred":1},', "log.json"), "not valid JSON"),
        (text("[[0, 1]]", "log.json"), "array of objects"),
        (text('{"y_true":[0,1],"y_pred":[1]}', "log.json"), "not a table"),
        (text("y_true,y_pred", "log.xlsx"), "not an Excel workbook"),
        (text("y_true,y_pred\n0.25,1\n"), "0.25 in y_true.*regression"),
        (text("y_true;y_pred\n1;0,93\n"), "0,93 in y_pred.*probability"),
        (text("y_true,y_pred\n0,1\n1,nan\n"), "nan among its numbered classes"),
        (text("y_true,y_pred\n0,1\n1,NA\n"), "NA among its numbered classes"),
        (text("y_true,y_pred\n0,-100\n1,1\n"), "-100 among its numbered classes"),
        (text("y_true,y_pred\ncat,0\ndog,1\n"), "no predicted class occurs as a label"),
        (text("y_true,y_pred\nThe,the\nthe,The\nof,of\n"), "'The' and 'the', each as a label.*--as-written"),
        (text("split,y_true,y_pred\ntest,0,1\nTest,1,1\n"), "'Test' and 'test' in split"),
        (text("y_true,y_pred\n1,1\n"), "one class only"),
        (text("step,y_true,y_pred\nlast,0,1\n"), "'last' as a step"),
        (text("step;y_true;y_pred\n50;0;1\n1.200;1;1\n"), "1.200 as a step"),
        (text("y_true,y_pred\né,e\n".encode("utf-16")), "not UTF-8"),
        (text('{"y_true":0,"y_pred":1}\n{"y_true":0,"y_p', "log.jsonl"), "line 2"),
        (text('{"y_true":0,"y_pred":1}\n{"y_true":0}', "log.jsonl"), "empty cell in y_pred"),
        (text('{"y_true":[0,1],"y_pred":[1,1]}', "log.jsonl"), "lists or objects in y_true"),
        (text("not Parquet", "log.parquet"), "damaged"),
        (text("not a ZIP file", "log.npz"), "not an NPZ"),
        (parquet({"y_true": [0, 1], "y_pred": [[0.1, 0.9], [1, 0]]}), "lists or objects in y_pred"),
        (parquet({"y_true": ["a", " "], "y_pred": ["a", "b"]}), "empty cell in y_true"),
        (parquet({"y_true": [0, 1], "y_pred": [0, np.nan]}), "empty cell in y_pred, in data row 2"),
        (arrays(y_true=[0, 1], logits=[[0, 1], [np.nan, 1]]), "logits has NaN or infinite scores in row 2"),
        (arrays(y_true=[0, 1], logits=[0, np.nan]), "logits has NaN"),
        (arrays(y_true=[1, 2], logits=[[0, 1], [0, 1]]), "classes 0 to 1, but one label is 2"),
        (arrays(y_true=["a", "b"], logits=[[0, 1], [0, 1]]), "but one label is 'a'"),
        (arrays(y_true=[0, 1], y_pred=[0]), "2 labels, but 1 values in y_pred"),
        (arrays(y_true=np.array([0, "a"], object), y_pred=[0, 1]), r"astype\(str\)"),
        (arrays(y_true=np.zeros((2, 3, 3)), y_pred=[0, 1]), "shape"),
    ],
)
def test_a_bad_log_is_refused_with_its_name_and_the_cause(tmp_path, write, cause):
    with pytest.raises(InputError, match=rf"log\.\w+.*{cause}"):
        trajectory(write(tmp_path))


def test_a_name_in_another_case_is_the_same_class_unless_taken_as_written():
    log = pd.DataFrame({"y_true": ["cat", "Cat", "dog", "dog"], "y_pred": ["cat", "cat", "DOG", "cat"]})
    with pytest.warns(UserWarning, match="is read as"):
        assert_frame_equal(trajectory(log), trajectory(log.map(str.lower)))
    assert trajectory(log, as_written=True)[["classes", "error"]].to_numpy().tolist() == [[4, 0.75]]


@pytest.mark.parametrize(("module", "limit"), [(classes, "MAX_CLASSES"), (predictions, "MAX_POINTS")])
def test_a_log_past_a_limit_is_refused_before_the_rest_is_read(tmp_path, monkeypatch, module, limit):
    monkeypatch.setattr(module, limit, 20)
    column = [*range(999), None]
    with pytest.raises(InputError, match=r"more than 20 .*limit"):
        trajectory(parquet({"step": column, "y_true": column, "y_pred": column})(tmp_path))


@pytest.mark.parametrize("header", ["prob_{}", "logit[{}]", "p {}", "prob_class_{}", "class_{}_prob", "{}"])
def test_a_class_of_minus_one_has_its_column_of_scores(header):
    labels, chance = [-1, -1, 1, 1], np.array([0.9, 0.2, 0.3, 0.1])
    log = pd.DataFrame({"y_true": labels, header.format(-1): chance, header.format(1): 1 - chance})
    assert_frame_equal(trajectory(log), trajectory(pd.DataFrame({"y_true": labels, "y_pred": [-1, 1, 1, 1]})))
