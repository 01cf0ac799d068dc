"""What the code hash covers, and when a file is hashed."""

import ast
import os
import subprocess
from pathlib import Path

import pytest
from pydantic import TypeAdapter

from infocurve.data.synthetic import spirals
from infocurve.pipeline import fingerprint, freshness, lock
from infocurve.pipeline.jobs import DrawFigure, Files, TrainClassifiers
from infocurve.pipeline.spec import JobSpec
from infocurve.pipeline.standalone import classifier_block
from infocurve.storage.digests import syntax_digest
from infocurve.training.recipes.noise import Level, as_noise

SAMPLE = '''
"""Doc."""
class A(B, metaclass=C):
    def f(self, x: int = 1, *y, z=()) -> None:
        a, b = u"é", [i async for i in x if i][1:, ::2]
        return f"{x!r:>{z}} and " "more" f"{y=:.2f}{{}}", lambda: ...
'''


def test_the_syntax_digest_is_this_one_on_every_python():
    assert syntax_digest(ast.parse(SAMPLE)) == "67854a0fd1210c97bc71a9c8e6192a76"


@pytest.mark.acceptance
@pytest.mark.parametrize("python", os.environ.get("INFOCURVE_TEST_PYTHONS", "").split())
def test_another_python_gives_every_source_file_the_same_digest(python):
    package = Path(fingerprint.__file__).parents[1]
    code = (
        "import sys, pathlib; sys.path[0] = sys.argv[1];"
        "from infocurve.storage.digests import content_digest;"
        "print(*map(content_digest, sorted(pathlib.Path(sys.argv[1]).rglob('*.py'))))"
    )
    theirs = subprocess.check_output([python, "-c", code, package.parent], text=True).split()
    assert theirs == [syntax_digest(ast.parse(file.read_bytes())) for file in sorted(package.rglob("*.py"))]


def covered(job, monkeypatch):
    names, definition = set(), fingerprint._definition
    monkeypatch.setattr(fingerprint, "_definition", lambda *name: names.add(name[1]) or definition(*name))
    fingerprint.fingerprint.cache_clear()
    lock._by_the_lock.cache_clear()
    lock.code_identity(job)
    return names


@pytest.mark.parametrize(
    ("experiment", "inside", "outside"),
    [
        (
            "spirals",
            {"mlp", "cross_entropy_gradient", "_combine", "FlatOptimizer"},
            {"lenet5", "FusedLeNet", "LeNetEnsemble", "student"},
        ),
        (
            "mnist",
            {"lenet5", "MaxPool", "FusedLeNet", "LeNetEnsemble", "Symmetric", "tidy"},
            {"densenet", "mlp", "Ensemble"},
        ),
    ],
)
def test_training_covers_its_own_model_and_back_ends(experiment, inside, outside, monkeypatch):
    names = covered(TrainClassifiers(block=classifier_block(extends=experiment)), monkeypatch)
    assert inside <= names
    assert not names & {*outside, "spirals", "TRAJECTORY", "Students"}


def test_a_figure_covers_its_own_drawing(monkeypatch):
    names = covered(DrawFigure(plot="plane_fig6", alpha=0.5), monkeypatch)
    assert {"gerber_bound", "save"} <= names
    assert not names & {"draw_planes", "FIGURES"}


def test_a_job_comes_back_from_json_as_it_was():
    block = classifier_block(
        "3-5", 0.2, extends="spirals", model={"kind": "torch.nn:Linear", "args": {"a": [1]}}
    )
    for job in TrainClassifiers(block=block), DrawFigure(plot="plane_fig3", alpha=0.5):
        assert JobSpec.model_validate_json(JobSpec.of(job, Path()).model_dump_json()).job == job


def test_an_unchanged_file_is_hashed_once_and_a_changed_one_again(tmp_path, monkeypatch):
    hashed, file_digest = [], freshness.file_digest
    monkeypatch.setattr(freshness, "file_digest", lambda path: hashed.append(path.name) or file_digest(path))
    monkeypatch.setattr(freshness, "_SETTLED_NANOSECONDS", -(10**9))
    (data := tmp_path / "data").write_text("old")

    def digest():
        digests = freshness.Digests(tmp_path / "digests.json")
        found = digests.of(data)
        digests.save()
        return found

    assert (digest(), digest(), hashed) == (file_digest(data), file_digest(data), ["data"])
    before = data.stat()
    while data.stat().st_ctime_ns == before.st_ctime_ns:
        data.write_text("new")
        os.utime(data, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert digest() == file_digest(data)


def test_a_file_of_labels_counts_by_its_labels_wherever_it_lies_and_however_it_is_saved(tmp_path):
    spirals(3, 6, 3).save(data := tmp_path / "data.npz")

    def identity(folder, text):
        (path := tmp_path / folder / "given.csv").parent.mkdir()
        path.write_bytes(text)
        noise = as_noise(TypeAdapter(Level).validate_python({"kind": "labels", "path": path, "column": "y"}))
        job = TrainClassifiers(block=classifier_block(extends="spirals").model_copy(update={"noise": noise}))
        return JobSpec.of(job, Path()).settings, job.data_digest(Files({"data": [data], "named": [path]}))

    plain = identity("a", b"y\n0\n1\n2\n0\n1\n2\n")
    assert identity("b", b"y\r\n0\r\n1\r\n2\r\n0\r\n1\r\n2\r\n") == plain
    assert identity("c", b"y\n0\n1\n2\n0\n1\n1\n") != plain
