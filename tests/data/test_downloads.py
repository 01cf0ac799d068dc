"""Downloads from a server of our own, and the layouts that `data_dir` may have."""

import hashlib
import io
import pickle
import socket
import tarfile
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from torchvision.datasets import CIFAR100

from infocurve.data import published
from infocurve.data.sources import published_files
from infocurve.errors import InputError

ARCHIVE = "cifar-100-python.tar.gz"


def md5(data):
    return hashlib.md5(data).hexdigest()


@pytest.fixture
def served(tmp_path, monkeypatch):
    """A tiny CIFAR-100, under checksums that torchvision is told are the published ones."""
    images = {"data": np.arange(4 * 3072, dtype=np.uint8).reshape(4, -1), "fine_labels": [0, 1, 0, 1]}
    parts = {"train": images, "test": images, "meta": {"fine_label_names": ["a", "b"]}}
    parts = {name: pickle.dumps(part) for name, part in parts.items()}
    (folder := tmp_path / "served").mkdir()
    with tarfile.open(folder / ARCHIVE, "w:gz") as archive:
        for name, data in parts.items():
            member = tarfile.TarInfo(f"cifar-100-python/{name}")
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    monkeypatch.setattr(CIFAR100, "tgz_md5", md5((folder / ARCHIVE).read_bytes()))
    monkeypatch.setattr(CIFAR100, "train_list", [["train", md5(parts["train"])]])
    monkeypatch.setattr(CIFAR100, "test_list", [["test", md5(parts["test"])]])
    monkeypatch.setitem(CIFAR100.meta, "md5", md5(parts["meta"]))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setattr(CIFAR100, "url", f"http://127.0.0.1:{server.server_port}/{ARCHIVE}")
        yield folder
        server.shutdown()


def test_what_was_downloaded_is_found_again_as_data_dir(served, tmp_path, capsys):
    published.download("cifar100", tmp_path / "downloads/cifar100")
    assert "100%" in capsys.readouterr().err
    for files in (
        [tmp_path / "downloads/cifar100"],
        *(published_files("cifar100", each) for each in (tmp_path / "downloads", served)),
    ):
        assert published.published("cifar100", files, None, None, None).x_train.shape == (4, 3, 32, 32)


def test_a_file_with_another_checksum_is_neither_kept_nor_opened(served, tmp_path):
    (served / ARCHIVE).write_bytes(b"a login page")
    with pytest.raises(InputError, match=r"checksum is not the published one.*data_dir"):
        published.download("cifar100", tmp_path / "downloads")
    assert not list((tmp_path / "downloads").iterdir())
    with pytest.raises(InputError, match="differs from the published file"):
        published.published("cifar100", [served / ARCHIVE], None, None, None)


def test_a_silent_server_is_given_up_on(served, tmp_path, monkeypatch):
    monkeypatch.setattr(published, "TIMEOUT_SECONDS", 0.05)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setattr(CIFAR100, "url", f"http://127.0.0.1:{silent.getsockname()[1]}/")
        with pytest.raises(InputError, match="timed out"):
            published.download("cifar100", tmp_path / "downloads")


@pytest.mark.parametrize("folder", ["", "mnist", "MNIST/raw", "mnist/MNIST/raw"])
def test_mnist_is_found_in_each_layout(tmp_path, folder):
    (tmp_path / folder).mkdir(parents=True, exist_ok=True)
    for part in "train", "t10k":
        for kind in "images-idx3", "labels-idx1":
            (tmp_path / folder / f"{part}-{kind}-ubyte.gz").touch()
    assert len(published_files("mnist", tmp_path)) == 4
