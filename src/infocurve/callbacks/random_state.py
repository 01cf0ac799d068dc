"""Put back the random generators that a user's own objects hold, after the callback has drawn on them."""

import random
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from infocurve.objects.contents import contents_of, put_back
from infocurve.objects.walker import Reached, walk
from infocurve.settings.user_code import is_users

_GENERATORS = torch.Generator, np.random.BitGenerator, np.random.RandomState, random.Random
# A long container is the data itself, and its first entries show what it holds.
_GLANCE = 16, 256


@contextmanager
def own_generators_restored(loader: DataLoader, model: Any) -> Iterator[None]:
    """Restore every generator within reach of both, and the attributes of what makes the loader's batches.

    A data set or a transform may make its generator on first use, count its calls, or keep what it has drawn.
    """
    sources = list(walk({"data": loader.dataset, "collate": loader.collate_fn}, glance=_GLANCE))
    in_the_model = walk({"model": model}, {id(each.value) for each in sources}, glance=_GLANCE)
    with ExitStack() as stack:
        for reached in *sources, *in_the_model:
            if issubclass(type(reached.value), _GENERATORS):
                stack.callback(_restorer(reached.value, ask=True))
        for reached in sources:
            is_attribute = type(reached.value) in (dict, list) and _makes_batches(reached.holder)
            if is_attribute or _makes_batches(reached):
                stack.callback(_restorer(reached.value, ask=False))
        yield


def _makes_batches(reached: Reached | None) -> bool:
    kind = type(reached.value) if reached else object
    return issubclass(kind, Dataset) or is_users(kind.__module__)


def _restorer(value: Any, ask: bool) -> Any:
    saved = contents_of(value, ask=ask)
    saved = replace(saved, items=None if saved.items is None else list(saved.items))
    return lambda: put_back(value, saved, contents_of(value, ask=ask))
