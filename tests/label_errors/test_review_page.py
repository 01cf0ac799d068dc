"""From the command, through a real browser's keyboard, to labels.csv."""

import re
import shutil

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, Phase, example, given, settings
from hypothesis import strategies as st
from PIL import Image
from typer.testing import CliRunner

from infocurve import audit
from infocurve.cli import app
from infocurve.tables.write import unguarded

HOSTILE = '</script><script>alert("{{ 7 * 7 }}")</script><img src="x" onerror="alert(1)"> & $a$'


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not shutil.which("chromium"):
        pytest.skip("needs chromium on the PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def page(browser):
    """An offline page, which must complain of nothing and ask for nothing."""
    page, complaints = browser.new_page(offline=True), []
    for event in ("console", "pageerror", "requestfailed", "dialog"):
        page.on(event, lambda what: complaints.append(what))
    yield page
    page.close()
    assert complaints == []


def command(*arguments):
    return CliRunner().invoke(app, ["audit", *map(str, arguments)], catch_exceptions=False).output


def saved(page, path):
    with page.expect_download() as download:
        page.keyboard.press("Control+s")
    assert download.value.suggested_filename == "checks.csv"
    download.value.save_as(path)
    return path


def test_answers_go_from_the_keyboard_through_a_reload_to_the_labels(simulated, tmp_path, page):
    run, out = simulated(classes=3, examples=600), tmp_path / "out"
    ids, names = [f'="><b>{n:03}' for n in range(600)], ["<script>a", "=$\\frac{b$", "猫"]
    log = run.record(tmp_path / "<i>log", range(6), ids=ids)
    (tmp_path / "classes.txt").write_text("\r\n".join(names), encoding="utf-8-sig")
    Image.new("RGB", (300, 200), "red").save(tmp_path / "red.png")
    pd.DataFrame({"ID": ids, "Text": HOSTILE, "image": "red.png"}).to_csv(tmp_path / "rows.csv")
    flags = [log, "--out", out, "--examples", tmp_path / "rows.csv", "--classes", tmp_path / "classes.txt"]
    command(*flags, "--sample", 24, "--top", 3)
    page.goto((out / "audit.html").as_uri())
    assert page.inner_text("h1").endswith("labels are wrong") and page.inner_text("#text") == HOSTILE
    assert page.evaluate("picture.naturalWidth") == 300 and not page.locator("i, #review b b").count()

    def shown():
        return ids.index(page.inner_text("#id"))

    def answer():
        row = shown()
        page.keyboard.press(str(run.clean[row] + 1) if run.wrong[row] else "Enter")
        return row

    skipped = shown()
    page.keyboard.press("ArrowRight")
    unsure = shown()
    for key in "1", "ArrowLeft", "?":
        page.keyboard.press(key)
    rows = [answer() for _ in range(10)]
    assert "The model suggested" in page.inner_text("#last") and page.is_hidden("#accept")
    before = shown()
    page.reload()
    assert shown() == before and page.inner_text("#progress") == "Random sample: 11 of 24"
    rows += [answer() for _ in range(13)]
    assert rows[-1] == skipped and page.inner_text("#progress") == "Suspects: 0 of 3"
    suspect, suggested = shown(), page.inner_text("#suggested")
    page.keyboard.press("Shift+Enter")

    said = command(*flags, "--sample", 24, "--checked", saved(page, tmp_path / "checks.csv"))
    found = audit(log, classes=names)
    sample = found.sample(24)
    sample["correct_label"] = [
        "?" if (row := ids.index(n)) == unsure else names[run.clean[row]] for n in sample["id"]
    ]
    assert found.checked(sample).summary() in said
    labels = pd.read_csv(out / "labels.csv").apply(unguarded)
    checked = labels.query("source == 'checked'").set_index("id")["corrected"].to_dict()
    assert checked == {ids[row]: names[run.clean[row]] for row in rows} | {ids[suspect]: suggested}

    # The new page goes on from there, and its file holds the earlier answers too.
    page.reload()
    assert page.inner_text("h1").startswith("About") and page.inner_text("#progress") == "Suspects: 0 of 100"
    answer()
    assert len(found.checked(saved(page, tmp_path / "more.csv")).checks) == 26


def test_one_of_a_thousand_classes_is_found_by_search(tmp_path, page):
    labels = np.arange(300) % 30
    scores = 5 * np.eye(30, 1000, dtype=np.float32)[labels] + np.random.default_rng(0).normal(
        size=(300, 1000)
    )
    np.savez(tmp_path / "log.npz", labels=labels, logits=scores, id=2**60 + np.arange(300))
    (tmp_path / "classes.txt").write_text("\n".join(f"Éclair {n}" for n in range(1000)), encoding="utf-8")
    command(
        tmp_path / "log.npz",
        "--out",
        tmp_path,
        "--classes",
        tmp_path / "classes.txt",
        "--sample",
        2,
        "--top",
        0,
    )
    page.goto((tmp_path / "audit.html").as_uri())
    ids = []
    for typed, keys in ("eclair 98", ["Enter"]), ("zzz", ["Enter", "Escape", "9", "9", "ArrowDown", "Enter"]):
        ids.append(int(page.inner_text("#id")))
        page.keyboard.type(typed)
        for key in keys:
            page.keyboard.press(key)
    assert page.is_visible("#done")
    checks = pd.read_csv(saved(page, tmp_path / "checks.csv"))[["id", "correct_label"]].apply(unguarded)
    assert checks.to_numpy().tolist() == [[str(ids[0]), "Éclair 98"], [str(ids[1]), "Éclair 199"]]


def opened(page, study):
    page.goto((study.out / "audit.html").as_uri())


def answer_truly(page, study, count):
    """Answer so many examples by the mouse, and return their ids."""
    ids = []
    for _ in range(count):
        ids.append(int(page.inner_text("#id")))
        page.evaluate("place => classes.children[place].click()", int(study.clean[ids[-1]]))
    return ids


def test_answers_outlast_a_retraining_names_for_the_classes_and_corrected_labels(new_study, page):
    study, names = new_study(examples=1000), ["ant", "bee", "cat"]
    study.audit()
    opened(page, study)
    ids = answer_truly(page, study, 29)
    study.train()
    study.audit(*study.named(names))
    page.reload()
    assert page.inner_text("#progress") == "Random sample: 29 of 200"
    assert page.inner_text("#unsaved") == "29 answers not saved"
    ids += answer_truly(page, study, 1)
    file = saved(page, study.folder / "checks.csv")
    page.reload()
    assert page.inner_text("#unsaved") == ""

    # An answer that is changed after saving is not undone by importing the file.
    page.keyboard.press("ArrowLeft")
    assert page.inner_text("#earlier") == f"Answered: {names[study.clean[ids[-1]]]}"
    page.keyboard.press("?")
    assert "from 30 random checks" in study.audit("--checked", file, *study.named(names))
    page.reload()
    assert page.inner_text("#progress") == "Random sample: 30 of 200"
    assert page.inner_text("#unsaved") == "1 answer not saved"

    # Nor is one that is changed after importing.
    page.click("#count")
    page.fill("#filter", f"{ids[0]}:")
    page.get_by_text(re.compile(f"^{ids[0]}:")).click()
    assert page.inner_text("#id") == str(ids[0])
    page.keyboard.press(str(1 + (study.clean[ids[0]] + 1) % 3))
    later = saved(page, study.folder / "later.csv")
    assert "allows for 1 more" in study.audit("--checked", later, "--checked", file)
    expected = {row: str(study.clean[row]) for row in ids[:-1]} | {ids[0]: str((study.clean[ids[0]] + 1) % 3)}
    assert study.checked == expected

    study.train(study.table("labels.csv")["corrected"].astype(int))
    assert "need a new sample" in study.audit("--checked", later) and study.checked == expected
    page.reload()
    assert page.inner_text("#count") == "See or change 30 answers" and page.is_disabled("#undo")


WATCHING_THE_STORAGE = """
const storage = Object.getOwnPropertyDescriptor(window, "localStorage").get, listen = addEventListener;
window.seen = [];
requestAnimationFrame(() => seen.push("drawn"));
listen("load", () => seen.push("loaded"));
Object.defineProperty(window, "localStorage", { get: () => (seen.push("storage"), storage.call(window)) });
window.addEventListener = (kind, ...rest) => (kind == "storage" && seen.push(kind), listen(kind, ...rest));
"""


def test_the_page_turns_to_its_storage_only_after_it_has_been_drawn_and_before_it_is_loaded(new_study, page):
    """Any earlier, and Chromium gives about one local page in a hundred a storage that it does not keep."""
    page.add_init_script(WATCHING_THE_STORAGE)
    (study := new_study()).audit()
    opened(page, study)
    assert page.evaluate("[...new Set(seen)]") == ["drawn", "storage", "loaded"]


def test_two_sets_with_the_same_ids_and_labels_share_no_answers(new_study, page):
    one, other = new_study(), new_study()
    one.audit()
    other.audit()
    opened(page, one)
    answer_truly(page, one, 3)
    opened(page, other)
    assert page.inner_text("#progress") == "Random sample: 0 of 200"

    # In one folder, their texts tell them apart.
    for text, done in ("digit", 3), ("animal", 0), ("digit", 5):
        pd.DataFrame({"text": [f"{text} {n}" for n in range(300)]}).to_csv(one.folder / "texts.csv")
        one.audit("--examples", one.folder / "texts.csv")
        opened(page, one)
        assert page.inner_text("#progress") == f"Random sample: {done} of 200"
        answer_truly(page, one, 2)


STEPS = ["answer", "answer", "change", "undo", "save", "import", "retrain", "correct", "rename", "extend"]
ROUND = ["answer", "save", "import", "answer", "rename", "change", "correct", "change", "import"]


@given(st.lists(st.tuples(st.sampled_from(STEPS), st.integers(0, 99)), min_size=8, max_size=12))
@example([(step, 1) for step in ROUND])
@settings(
    max_examples=4,
    derandomize=True,
    deadline=None,
    suppress_health_check=list(HealthCheck),
    phases=[Phase.explicit, Phase.generate],
)
def test_no_sequence_of_steps_loses_an_answer_or_moves_it(new_study, page, steps):
    """What the person said is compared with the page at each step, and at last with labels.csv."""
    study, files, size = new_study(examples=120), [], 4
    said, before, names = {}, None, [*"012"]

    def audit_again(*options):
        study.audit("--sample", size, "--top", 70, *study.named(names), *options)
        opened(page, study)

    def answer(choice):
        said[int(page.inner_text("#id"))] = choice % 3
        page.keyboard.press(str(choice % 3 + (names[0] != "0")))

    audit_again()
    for step, number in steps:
        if step == "answer":
            for offset in range(3):
                before = dict(said)
                answer(number + offset)
        elif step == "change" and said:
            for _ in range(1 + number % len(said)):
                page.keyboard.press("ArrowLeft")
            before = None
            answer(number)
        elif step == "undo" and before is not None and page.is_enabled("#undo"):
            page.keyboard.press("Control+z")
            said, before = before, None
        elif step in ("save", "import") and said and (step == "save" or not files):
            files.append(saved(page, study.folder / f"checks_{len(files)}.csv"))
            before = None
        elif step == "import" and files:
            audit_again("--checked", files[number % len(files)])
        elif step == "correct" and (study.out / "labels.csv").exists():
            study.train(study.table("labels.csv")["corrected"].map(names.index))
            audit_again()
        elif step in ("retrain", "rename", "extend"):
            study.train()
            size += 9 * (step == "extend")
            names = [[*"012"], [*"abc"], [*"abz"]][number % 3] if step == "rename" else names
            audit_again()
        listed = page.evaluate("[...answers().values()].map((each) => [Number(each.id), each.answer])")
        assert dict(listed) == said
    if said:
        audit_again("--checked", saved(page, study.folder / "last.csv"))
        assert study.checked == {row: names[choice] for row, choice in said.items()}
        audit_again(*(option for file in files for option in ("--checked", file)))
        assert study.checked == {row: names[choice] for row, choice in said.items()}


def test_nothing_is_answered_unseen_and_a_long_text_is_read_to_its_end(new_study, page):
    study = new_study()
    pd.DataFrame({"text": ["word " * 4000 + "the end"] * 300}).to_csv(study.folder / "texts.csv")
    study.audit("--examples", study.folder / "texts.csv", "--sample", 1)
    page.set_viewport_size({"width": 1000, "height": 420})
    opened(page, study)
    page.dblclick("#keep")
    assert page.inner_text("#progress") == "Suspects: 0 of 100" and page.is_visible("#accept")
    assert page.inner_text("#text").endswith("the end")
    page.keyboard.press("ArrowDown")
    page.wait_for_function("() => text.scrollTop > 0")
    for key in "ArrowUp", "ArrowRight", "ArrowLeft", "Control+z", "Enter", "1":
        page.evaluate("document.body.style.height = '3000px'; scrollTo(0, 2000)")
        page.keyboard.press(key)
    page.keyboard.press("ArrowUp")
    assert page.inner_text("#unsaved") == "1 answer not saved" and "skipped" not in page.inner_text("#last")


@pytest.mark.parametrize(
    ("names", "keys", "expected"),
    [
        (["-1", "1"], ["1"], "1"),
        (["1", "-1"], ["-", "1", "Enter"], "-1"),
        (["1", "10", "2"], ["1", "0", "Enter"], "10"),
        (["fox", "golden_fox", "golden"], [*"golden fox", "Enter"], "golden_fox"),
        ([f"fox {n}" for n in range(30)], [*"fox", *["ArrowDown"] * 12, "Enter"], "fox 12"),
    ],
)
def test_a_class_is_reached_by_its_own_name(new_study, page, names, keys, expected):
    study = new_study(classes=len(names), examples=600)
    study.audit(*study.named(names), "--sample", 2)
    opened(page, study)
    for key in keys:
        page.keyboard.press(key)
    assert f"you said {expected}." in page.inner_text("#last")


def test_the_page_shows_only_confusions_that_a_check_had(new_study, page):
    study = new_study(classes=10, examples=1000)
    study.audit("--sample", 20)
    sheet = study.table("to_check.csv")
    sheet["correct_label"] = study.clean[sheet["id"].astype(int)].astype(str)
    sheet.to_csv(study.folder / "checks.csv")
    study.audit("--checked", study.folder / "checks.csv")
    opened(page, study)
    seen = sheet.query("label != correct_label").value_counts(["correct_label", "label"]).to_dict()
    rows = [row.split() for row in page.locator("#confusions tbody tr").all_inner_texts()]
    assert {(true, label): int(checks) for true, label, _, checks in rows} == seen
    assert page.locator(".grid td[style]").count() == len(seen) > 0
