import gzip
import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import stats

from infocurve import InputError
from infocurve.data.dataset import Dataset
from infocurve.data.images import own_images
from infocurve.data.kinds import Images
from infocurve.data.published import published
from infocurve.data.seeds import Stream
from infocurve.data.sources import own_files, published_files
from infocurve.data.split import Selection, split
from infocurve.data.synthetic import digits, spirals, stamped
from infocurve.training.recipes.noise import Symmetric


@pytest.mark.parametrize("classes", [2, 3, 7])
def test_spiral_points_lie_on_their_own_arm(classes):
    data = spirals(classes, train=7000, test=10)
    a = (np.arctan2(data.x_train[:, 1], data.x_train[:, 0]) / (2 * np.pi) - data.y_train / classes) % 1
    b = np.hypot(*data.x_train.T) - np.sqrt(a)
    assert stats.kstest(a, "uniform").pvalue > 0.001
    assert stats.kstest(b, "uniform", (0, 0.1)).pvalue > 0.001
    assert np.ptp(np.bincount(data.y_train)) <= 1


@given(st.integers(2, 12), st.floats(0.05, 0.95))
def test_noise_is_symmetric_at_its_rate(classes, noise):
    clean = np.arange(20_000) % classes
    shifts = np.bincount(
        (Symmetric(rate=noise).corrupt(clean, classes, np.random.default_rng(0)) - clean) % classes
    )
    expected = len(clean) * np.array([1 - noise, *[noise / (classes - 1)] * (classes - 1)])
    assert stats.chisquare(shifts, expected).pvalue > 1e-5


def test_a_runs_noise_does_not_depend_on_its_block():
    clean = np.arange(500) % 3
    block, alone = (
        Symmetric(rate=0.2).labels(clean, 3, Stream.TRAIN_NOISE, runs) for runs in (range(5), range(3, 4))
    )
    assert block[3].tolist() == alone[0].tolist() != block[2].tolist()


@given(st.lists(st.integers(5, 200), min_size=2, max_size=6))
def test_a_split_uses_each_row_once_and_keeps_the_balance(sizes):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    train, test = split(labels, 0.2)
    assert sorted([*train, *test]) == list(range(len(labels)))
    assert np.abs(np.bincount(labels[test], minlength=len(sizes)) - 0.2 * np.array(sizes)).max() <= 3


def test_digits_are_balanced_standardised_and_not_shared_between_the_parts():
    data = digits()
    assert np.bincount(data.y_train).tolist() == [400] * 10
    assert not {image.tobytes() for image in data.x_train} & {image.tobytes() for image in data.x_test}
    assert (data.inputs()[0].mean(), data.inputs()[0].std()) == pytest.approx((0, 1), abs=1e-4)


@pytest.mark.parametrize("classes", [10, 100])
def test_stamped_classes_can_be_told_apart(classes):
    data = stamped(classes, size=16, train=3000, test=300)
    train, test = (x.reshape(len(x), -1) for x in data.inputs())
    means = np.stack([train[data.y_train == label].mean(axis=0) for label in range(classes)])
    nearest = np.square(test[:, None] - means).sum(axis=2).argmin(axis=1)
    assert (nearest == data.y_test).mean() > 4 / classes


def write_idx(path, array):
    data = struct.pack(f">{array.ndim + 1}i", 0x800 + array.ndim, *array.shape) + array.astype("u1").tobytes()
    path.write_bytes(gzip.compress(data) if path.suffix == ".gz" else data)


@pytest.mark.parametrize(("folder", "suffix"), [("mnist", ".gz"), ("mnist", ""), ("MNIST/raw", "")])
def test_idx_files_are_found_and_read_in_either_layout(tmp_path, folder, suffix):
    (tmp_path / folder).mkdir(parents=True)
    labels = np.arange(30) % 10
    for part in "train", "t10k":
        write_idx(
            tmp_path / folder / f"{part}-images-idx3-ubyte{suffix}", labels.repeat(12).reshape(30, 3, 4)
        )
        write_idx(tmp_path / folder / f"{part}-labels-idx1-ubyte{suffix}", labels)
    files = published_files("mnist", tmp_path)
    data = published("mnist", files, train=20, test=None, channels=3)
    assert (data.x_train.shape, len(data.x_test)) == ((20, 3, 3, 4), 30)
    assert (data.x_train[:, 2, 1, 1] == data.y_train).all()
    files[0].write_bytes(files[0].read_bytes()[:40])
    with pytest.raises(InputError, match=files[0].name):
        published("mnist", files, None, None, None)


def test_pickles_are_never_opened(tmp_path):
    for folder, names in {
        "cifar10": ["train.npz", "test.npz"],
        "cifar-100-python": ["train", "test"],
    }.items():
        (tmp_path / folder).mkdir()
        for name in names:
            with (tmp_path / folder / name).open("wb") as file:
                np.savez(file, x=np.array([{}], dtype=object), y=[0])
    with pytest.raises(InputError, match="plain arrays"):
        published("cifar10", published_files("cifar10", tmp_path), None, None, None)
    with pytest.raises(InputError, match="differs from the published files"):
        published("cifar100", published_files("cifar100", tmp_path), None, None, None)


@pytest.mark.parametrize("parts", [[""], ["train", "Test"], ["Training", "validation"]])
def test_pictures_take_their_label_from_their_folder(tmp_path, parts):
    for part in parts:
        for name, grey in {"cat": 10, "猫 2": 200}.items():
            (tmp_path / part / name).mkdir(parents=True)
            for i in range(5):
                Image.new("L", (20 + i, 9), grey).save(tmp_path / part / name / f"{i}.PNG")
            (tmp_path / part / name / "._0.png").write_bytes(b"resource fork")
    data = own_images(tmp_path, own_files(tmp_path), 8, None, 0.2, Selection())
    assert data.class_names.tolist() == ["cat", "猫 2"]
    assert data.x_train.shape == (10 if len(parts) == 2 else 8, 3, 8, 8)
    assert (data.x_test[:, 0, 0, 0] == np.array([10, 200])[data.y_test]).all()
    (tmp_path / parts[0] / "cat/broken.jpg").write_bytes(b"not a picture")
    with pytest.raises(InputError, match=r"broken\.jpg"):
        own_images(tmp_path, own_files(tmp_path), 8, None, 0.2, Selection())


def test_linked_classes_count_and_ambiguous_pictures_are_refused(tmp_path):
    def read(folder):
        return own_images(tmp_path / folder, own_files(tmp_path / folder), 4, None, 0.4, Selection())

    for folder in "set/a", "set/b", "elsewhere/a", "elsewhere/b":
        (tmp_path / folder).mkdir(parents=True)
        Image.new("L", (4, 4)).save(tmp_path / folder / "0.png")
    with pytest.raises(InputError, match="don't look like classes"):
        read(".")
    (tmp_path / "set/c").symlink_to(tmp_path / "elsewhere/a")
    assert read("set").class_names.tolist() == ["a", "b", "c"]
    Image.new("I;16", (4, 4), 9999).save(tmp_path / "set/a/deep.png")
    with pytest.raises(InputError, match=r"deep\.png has more than 8 bits"):
        read("set")


def test_a_damaged_data_set_is_named(tmp_path):
    spirals(3, 100, 10).save(tmp_path / "data.npz")
    (tmp_path / "data.npz").write_bytes((tmp_path / "data.npz").read_bytes()[:500])
    with pytest.raises(InputError, match=r"data\.npz is damaged"):
        Dataset.load(tmp_path / "data.npz")


@pytest.mark.parametrize("key", [{"size": 64}, {"test_share": 0.5}], ids=lambda key: min(key))
def test_a_setting_that_arrays_ignore_is_named(tmp_path, key):
    for part in "train", "test":
        np.savez(tmp_path / part, x=np.zeros((4, 8, 8), np.uint8), y=np.arange(4) % 2)
    with pytest.warns(UserWarning, match=f"data.{min(key)} does nothing"):
        Images(kind="images", path=tmp_path, **key).load(own_files(tmp_path))
