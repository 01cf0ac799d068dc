"""Which examples a user's DataLoader draws. Its sampler is asked, of whatever class it is."""

import copy
import operator
import random
from collections.abc import Iterable, Iterator
from itertools import count, islice
from typing import Any, NamedTuple

import numpy as np
from torch.utils.data import DataLoader, IterableDataset

from infocurve import InputError
from infocurve.devices.generators import forked_random

# A sampler is asked until the examples that it has shown have come this often, on average. One that it draws
# a fifth as often as the others is then missed once in 20,000 times.
DRAWS = 50
_CURE = "Use infocurve.Recorder in your own code instead."


class SamplerCopy(NamedTuple):
    """A batch sampler that can be moved on without moving the training's own."""

    batches: Iterable[Any]
    told_the_epoch: list[Any]  # its parts that have a `set_epoch`


def sampler_of(loader: Any, sharing: object) -> SamplerCopy:
    """Return a copy of what makes a loader's batches of indices. It shares the data set and `sharing`."""
    if not isinstance(loader, DataLoader) or isinstance(loader.dataset, IterableDataset):
        raise InputError(
            f"one DataLoader of a data set with indices is needed, not several or a stream. {_CURE}"
        )
    shared = {id(loader.dataset): loader.dataset, id(sharing): sharing}
    copies = dict(shared)
    try:
        sampler = copy.deepcopy(getattr(loader, _role(loader)), copies)
    except Exception as error:
        raise InputError(
            f"the loader's sampler can't be copied ({error}), and asking it for its examples would change "
            "the training. Keep no running generator or open file in it."
        ) from error
    parts = [part for key, part in copies.items() if key not in shared and hasattr(part, "set_epoch")]
    return SamplerCopy(sampler, parts)


def drawn_batches(
    sampler: SamplerCopy, dataset: Any, epochs: int | None, limit: int | None
) -> list[list[int]]:
    """Return batches that hold every example which the sampler draws in a run of so many `epochs`.

    Without `epochs`, or with a `limit` on an epoch's batches, they are those of one epoch. The global
    generators are seeded, so that a resumed run finds the same; the caller restores Python's and NumPy's.
    """

    def batches() -> Iterator[list[int]]:
        for epoch in count():
            for part in sampler.told_the_epoch:
                part.set_epoch(epoch % (epochs or 1))
            indices = None
            for batch in islice(sampler.batches, limit):
                indices = _indices(batch)
                yield indices
            if indices is None or limit or not epochs:
                return

    random.seed(0)
    np.random.seed(0)  # noqa: NPY002
    with forked_random(0):
        return list(with_new_examples(batches(), operator.length_hint(dataset)) if epochs else batches())


def with_new_examples(batches: Iterable[list[int]], most: int = 0) -> Iterator[list[int]]:
    """Yield the batches that bring a new example, until `most` have come or no more are to be expected.

    >>> list(with_new_examples([[0, 1], [1, 0], [1, 2]]))
    [[0, 1], [1, 2]]
    """
    seen: set[int] = set()
    draws = 0
    for batch in batches:
        if not seen.issuperset(batch):
            seen.update(batch)
            yield batch
        draws += len(batch)
        if len(seen) == most or draws > most + DRAWS * len(seen):
            return


def with_batches(loader: Any, batches: list[list[int]]) -> Any:
    """Return a loader of the same class and options that gives these batches, with workers of its own."""
    other = copy.copy(loader)
    # A DataLoader refuses to have its sampler set.
    vars(other).update({_role(loader): batches}, _iterator=None, generator=None, in_order=True)
    return other


def _role(loader: Any) -> str:
    """Return the attribute that gives the batches. With `batch_size=None` the data set takes them whole."""
    return "sampler" if loader.batch_sampler is None else "batch_sampler"


def _indices(batch: Any) -> list[int]:
    try:
        return list(map(operator.index, batch))
    except TypeError as error:
        raise InputError(
            f"the loader's sampler gives {batch!r:.40}, not a batch of indices. {_CURE}"
        ) from error
