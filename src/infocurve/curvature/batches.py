"""A user's data, as batches that can be gone through again and again."""

import zlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.data import Dataset, IterableDataset

from infocurve.errors import InputError

BATCH_SIZE = 256


class Batch(NamedTuple):
    inputs: Any
    targets: Any
    examples: int


class Batches:
    """Slices of an `(inputs, targets)` pair, or the batches of a loader. Either part may nest tensors."""

    def __init__(self, data: Any, batch_size: int = BATCH_SIZE) -> None:
        if batch_size < 1:
            raise InputError(f"batch_size must be at least 1, not {batch_size}.")
        if isinstance(data, Iterator):
            raise InputError("data can be gone through only once. Pass the DataLoader itself, or a list.")
        unbatched = isinstance(data, Dataset) and not isinstance(data, IterableDataset)
        if unbatched or isinstance(data, Tensor | np.ndarray | Mapping) or not isinstance(data, Iterable):
            raise InputError(f"data must be an (inputs, targets) pair or a DataLoader, not {_kind(data)}.")
        self._source = data
        self._batch_size = batch_size
        self._pair = _batch(data) if _is_pair(data) else None
        if self._pair is not None and len(lengths := {len(part) for part in _rows(self._pair)}) > 1:
            raise InputError(f"the inputs and targets differ in their number of examples: {sorted(lengths)}.")

    @property
    def fixed(self) -> bool:
        """Whether every pass is sure to give the same batches."""
        return self._pair is not None

    @property
    def single(self) -> bool:
        """Whether every pass is sure to give one and the same batch."""
        return self._pair is not None and self._pair.examples <= self._batch_size

    def __iter__(self) -> Iterator[Batch]:
        if self._pair is None:
            yield from map(_batch, self._source)
            return
        for first in range(0, self._pair.examples, self._batch_size):
            yield _slice(self._pair, slice(first, first + self._batch_size))


def checksum(batch: Batch) -> int:
    """A sum over the examples, so that neither their order nor their batching changes a pass's total."""
    sums = [0] * batch.examples
    for part in _rows(batch):
        if len(part) == batch.examples and part.layout == torch.strided:
            rows = part.detach().cpu().flatten().contiguous().view(torch.uint8).view(len(part), -1).numpy()
            # Padding depends on an example's neighbours in its batch.
            sums = [zlib.crc32(row.tobytes().rstrip(b"\0"), s) for row, s in zip(rows, sums, strict=True)]
    return sum(sums)


def _is_pair(data: Any) -> bool:
    """Two parts, and not a list of two batches."""
    sequences = (tuple, list)
    return isinstance(data, sequences) and len(data) == 2 and not all(isinstance(p, sequences) for p in data)


def _batch(pair: Any) -> Batch:
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise InputError(
            f"each batch must be an (inputs, targets) pair, not {_kind(pair)}. "
            "Give the DataLoader a collate_fn that returns one; the inputs may be a dict."
        )
    plain = [dict(part) if isinstance(part, Mapping) else part for part in pair]
    inputs, targets = tree_map_only(np.ndarray, torch.tensor, plain)
    if not (tensors := _rows([targets, inputs])):
        raise InputError(f"the inputs and targets hold no tensors: {_kind(inputs)} and {_kind(targets)}.")
    return Batch(inputs, targets, len(tensors[0]))


def _slice(pair: Batch, rows: slice) -> Batch:
    return _batch(tree_map_only(Tensor, lambda part: part[rows] if part.ndim else part, pair[:2]))


def _rows(tree: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor) and leaf.ndim]


def _kind(thing: object) -> str:
    length = f" of {len(thing)}" if isinstance(thing, tuple | list) else ""
    return f"a {type(thing).__name__}{length}"
