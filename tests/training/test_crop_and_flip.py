"""Crops and flips of a whole batch, against torchvision's of one image after another."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torchvision.transforms import v2

from infocurve.data.dataset import standardised
from infocurve.training.loop.batches import Batches
from infocurve.training.loop.crop_and_flip import CropAndFlip
from infocurve.training.loop.inputs import Inputs, batch_order
from infocurve.training.recipes.recipe import Recipe

IMAGES = np.random.default_rng(0).integers(256, size=(20, 3, 9, 7), dtype=np.uint8)
SCALING = [100.0, 120.0, 90.0], [50.0, 60.0, 70.0]
CROP = {"kind": "RandomCrop", "args": {"size": [9, 7], "padding": 2}}
flips = st.builds(
    lambda kind, p: kind(p),
    st.sampled_from([v2.RandomHorizontalFlip, v2.RandomVerticalFlip]),
    st.floats(0, 1),
)
crops = st.builds(
    v2.RandomCrop,
    size=st.just((9, 7)),
    padding=st.none() | st.integers(0, 4) | st.lists(st.integers(0, 3), min_size=4, max_size=4),
    fill=st.just(77),
    padding_mode=st.sampled_from(["constant", "edge", "reflect", "symmetric"]),
)


@given(st.lists(flips | crops, min_size=1, max_size=4), st.integers(0, 2**32 - 1))
def test_each_image_gets_torchvisions_own_draws(transforms, seed):
    torch.manual_seed(seed)
    expected = np.stack([v2.Compose(transforms)(image) for image in torch.from_numpy(IMAGES)])
    plain = torch.from_numpy(standardised(IMAGES, SCALING))
    found = CropAndFlip.of(transforms, plain, SCALING)(plain, seed)
    np.testing.assert_array_equal(found, standardised(expected, SCALING))


def batches_of(augment, held=True, workers=0):
    inputs = Inputs(IMAGES, SCALING, torch.device("cpu"))
    inputs.held = inputs.held if held else None
    return Batches(inputs, 3, 20, 8, Recipe(augment=augment).augment, workers)


@pytest.mark.parametrize(("held", "workers"), [(True, 0), (False, 0), (False, 1)])
def test_a_run_takes_whole_batches_that_equal_those_made_image_by_image(held, workers):
    batches = batches_of([CROP, "RandomHorizontalFlip"], held, workers)
    assert batches._crop_and_flip
    for step in range(6):
        rows = batch_order(3, step // 3, 20).split(8)[step % 3]
        assert torch.equal(batches.at(step, rows, 5), batches.image_by_image(step))


def test_other_transforms_and_a_torchvision_that_draws_otherwise_go_image_by_image(monkeypatch):
    assert not batches_of([CROP, "RandomInvert"])._crop_and_flip
    monkeypatch.setattr(torch, "randint", lambda *_, **__: 0)
    assert not batches_of([CROP])._crop_and_flip
