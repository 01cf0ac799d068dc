"""Where a Lightning module's steps get their labels and logits.

A step is rehearsed once on a copy of the module, so that the module's own state stays as it is. The labels
are the part of the batch that the step compares with an output of the module's, and that is the logits.
"""

import copy
import inspect
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial, wraps
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from infocurve import InputError
from infocurve.curvature.operators.batches import Caller, map_tensors, tensors_in
from infocurve.curvature.operators.isolation import eager, shadow
from infocurve.stopping.scores import Predict, classes_and_logits, logits_in

Place = tuple[Any, ...]  # the keys that lead to a tensor in a batch
Step = Callable[[Any, Any], Any]  # of a module and a batch


class StepReader:
    """The default `predict` for one loader. The first batch decides how all are read.

    Args:
        validates: Whether the loader is for validation, and not for training.
        position: The loader's place among those for validation.
    """

    def __init__(self, validates: bool, position: int) -> None:
        self._validates = validates
        self._training_step = partial(_call, "training_step", position)
        self._validation_step = partial(_call, "validation_step", position)
        self._predict: Predict | None = None

    def __call__(self, module: Any, batch: Any) -> tuple[Tensor, Tensor]:
        """Return the batch's labels and logits."""
        if self._predict is None:
            self._predict = self._chosen(module, batch)
        return self._predict(module, batch)

    def _chosen(self, module: Any, batch: Any) -> Predict:
        """Return a way that gives a step's own logits. If none does, as under mixup, `forward` is taken."""
        labels = None
        for step, seen in self._rehearsals(module, batch):
            if seen is None:
                continue
            labels = labels or seen.labels
            by_forward, by_step = partial(_by_forward, labels), partial(_by_step, step, seen.point, labels)
            direct, replayed = (_reproduced(seen.logits, way, module, batch) for way in (by_forward, by_step))
            if replayed is None:
                if direct is not None:
                    return by_forward
                continue
            # `forward` runs none of the step's code, which may augment later on. But logits prove it the same
            # only if they vary, and not for validation's own layer: an average starts out as the model.
            is_same = direct is not None and direct.equal(replayed) and len(replayed.unique(dim=0)) > 1
            if self._validates and step is self._validation_step and seen.point != _FORWARD:
                is_same = False
            return by_forward if is_same else by_step
        return partial(_by_forward, labels)

    def _rehearsals(self, module: Any, batch: Any) -> Iterator[tuple[Step, "_Seen | None"]]:
        """Yield what the loader's own step shows, and then what the other does."""
        own, other = self._training_step, self._validation_step
        if self._validates:
            own, other = other, own
        first = _Rehearsal(module, own, batch)
        yield own, first.seen
        second = _Rehearsal(module, other, batch)
        if self._validates and first.seen is None and second.seen is not None:
            yield own, first.like(second.seen)
        yield other, second.seen


class _Point(NamedTuple):
    """Where in a step a tensor comes about."""

    layer: str  # the name of the last one to return
    call: int  # of that layer, from 1
    combined: int  # how often its output has been combined with something since


_FORWARD = _Point("", 1, 0)


@dataclass(frozen=True)
class _Seen:
    """What a rehearsal showed."""

    labels: Place
    point: _Point
    logits: Tensor


class _Enough(BaseException):
    """Ends a step early. The step's own `except Exception` lets it pass."""


class _Settings:
    """Stands in for the trainer in a rehearsal: its numbers and flags, and nothing that could be changed."""

    def __init__(self, trainer: Any) -> None:
        self._real = trainer

    def __getattr__(self, name: str) -> Any:
        value = getattr(self._real, name)
        if not isinstance(value, int | float | str | None):
            raise AttributeError(name)
        return value


class _Trace(TorchFunctionMode):
    """Tells `reached` of every tensor in a step that may be its logits.

    They are the outputs of the layers that it listens to and, while it is entered, what the step combines
    them into: a mean of two views, say, or a sum with a prior.
    """

    def __init__(self, reached: Callable[[_Point, Tensor], None]) -> None:
        super().__init__()
        self._reached = reached
        self._calls: Counter[str] = Counter()
        self._latest: tuple[_Point, torch.Size] | None = None

    def listen(self, stack: ExitStack, name: str, layer: nn.Module) -> None:
        """Listen to a layer until the stack closes. A hook would miss a direct call of `forward`."""
        forward = layer.forward

        @wraps(forward)
        def heard(*arguments: Any, **keywords: Any) -> Any:
            outputs = forward(*arguments, **keywords)
            logits = logits_in(outputs)
            if isinstance(logits, Tensor) and logits.ndim in (1, 2) and logits.is_floating_point():
                self._calls[name] += 1
                self._note(_Point(name, self._calls[name], 0), logits)
            return outputs

        shadow(stack, layer, "forward", heard)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        if self._latest and isinstance(result, Tensor) and result.is_floating_point():
            point, shape = self._latest
            if result.shape == shape and [each.shape for each in tensors_in(args)] != [shape]:
                self._note(point._replace(combined=point.combined + 1), result)
        return result

    def _note(self, point: _Point, logits: Tensor) -> None:
        self._latest = point, logits.shape
        self._reached(point, logits)


class _Rehearsal(_Trace):
    """Runs a step on a copy of the module, until a part of the batch meets what the module predicts."""

    def __init__(self, module: Any, step: Step, batch: Any) -> None:
        self._outputs: dict[_Point, Tensor] = {}
        super().__init__(self._outputs.__setitem__)
        self.seen: _Seen | None = None
        batch = map_tensors(torch.clone, batch)
        self._parts = dict(_tensors(batch))  # the one that the step has used last comes last
        with suppress(Exception, _Enough), warnings.catch_warnings(action="ignore"), ExitStack() as stack:
            understudy = copy.deepcopy(module)
            understudy._trainer, understudy.log = _Settings(module.trainer), _ignore
            for name, layer in understudy.named_modules():
                self.listen(stack, name, layer)
            with eager(), self:
                step(understudy, batch)

    def like(self, other: _Seen) -> _Seen | None:
        """Return the last output that is shaped like another step's logits, for a step that compares none."""
        for point, logits in reversed(self._outputs.items()):
            if logits.shape == other.logits.shape:
                return replace(other, point=point, logits=logits)
        return None

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        tensors = [each for each in (*args, *(kwargs or {}).values()) if isinstance(each, Tensor)][:2]
        for place, part in list(self._parts.items()):
            if any(part is each for each in tensors):
                self._parts[place] = self._parts.pop(place)
        # An index may pick an example's own state, which is no comparison.
        if len(tensors) == 2 and func not in (Tensor.__getitem__, Tensor.__setitem__):
            self._compare(*tensors)
            self._compare(*reversed(tensors))
        return super().__torch_function__(func, types, args, kwargs)

    def _compare(self, guess: Tensor, target: Tensor) -> None:
        is_loss = guess.is_floating_point()
        for point, logits in reversed(self._outputs.items()):
            # What a loss makes of the logits, with its weights or corrections, is no prediction.
            if is_loss and point.combined:
                continue
            classes = _classes(target, logits)
            if classes is None or not _follows_from(guess, logits):
                continue
            candidates = {place: _classes(part, logits) for place, part in self._parts.items()}
            candidates = {place: own for place, own in candidates.items() if own is not None}
            # In one batch, clean and noisy labels may well be equal.
            place = next((place for place, own in reversed(candidates.items()) if own == classes), None)
            if place is None:
                continue
            # Among several kinds of label the loss has the last word: hits may be counted on clean ones.
            if is_loss or len(candidates) == 1:
                self.seen = _Seen(place, point, logits)
                raise _Enough
            self.seen = self.seen or _Seen(place, point, logits)


def _by_step(step: Step, point: _Point, labels: Place, module: Any, batch: Any) -> tuple[Tensor, Tensor]:
    """Run a step only until it has its logits, and so before it counts or learns anything from them."""

    def end(reached: _Point, logits: Tensor) -> None:
        if reached == point:
            raise _Enough(logits)

    given, trace = dict(_tensors(batch))[labels].clone(), _Trace(end)
    try:
        with ExitStack() as stack, eager(), trace if point.combined else nullcontext():
            shadow(stack, module, "log", _ignore)
            trace.listen(stack, point.layer, module.get_submodule(point.layer))
            step(module, batch)
    except _Enough as ended:
        return given, ended.args[0]
    raise InputError(f"the step no longer calls {point.layer or 'forward'} as it did at first")


def _by_forward(labels: Place | None, module: Any, batch: Any) -> tuple[Tensor, Tensor]:
    """Give `forward` a batch's first part, or the entries of a dict but for the labels."""
    if type(module).forward.__qualname__ == "LightningModule.forward":
        raise InputError(f"{type(module).__name__} has no forward")
    parts = dict(_tensors(batch))
    usual: list[Place] = [("labels",), ("label",), (1,)]
    labels = labels or next((place for place in usual if place in parts), None)
    if labels is None:
        raise InputError("it is neither (inputs, labels) nor a dict with 'labels'")
    if isinstance(batch, Mapping):
        inputs = {key: part for key, part in batch.items() if key != labels[0]}
    else:
        inputs = batch[0]
    logits = logits_in(Caller(module, own_loss=False)(inputs, None))
    if not isinstance(logits, Tensor):
        raise InputError(f"forward returns a {type(logits).__name__}, and not logits")
    return parts[labels], logits


def _reproduced(logits: Tensor, way: Predict, module: Any, batch: Any) -> Tensor | None:
    """Return a way's logits if they are the rehearsal's, twice: at first the copy drew the same."""
    with suppress(Exception):
        found = [way(module, map_tensors(torch.clone, batch))[1].reshape(logits.shape) for _ in range(2)]
        # A rehearsal may take other kernels, which round differently.
        slack = max(1e-3, 4 * torch.finfo(logits.dtype).eps) * logits.abs().max()
        if all((each - logits).abs().max() <= slack for each in found):
            return found[0]
    return None


def _call(name: str, position: int, module: Any, batch: Any) -> Any:
    """Call the class's own step. One that was compiled would be bound to the original module."""
    step = getattr(type(module), name)
    # The batch's number is 1, since many steps draw pictures of batch 0.
    arguments = module, batch, 1, position
    return step(*arguments[: len(inspect.signature(step).parameters)])


def _ignore(*_: Any, **__: Any) -> None:
    """Stands in for the module's `log`."""


def _classes(labels: Tensor, logits: Tensor) -> list[int] | None:
    """Return the classes that a tensor names, if it could be the labels for these logits."""
    with suppress(InputError):
        classes, rows = classes_and_logits(labels, logits)
        if classes.max() < rows.shape[1]:
            return classes.tolist()
    return None


def _follows_from(guess: Tensor, logits: Tensor) -> bool:
    """Return whether a tensor is these logits, or the probabilities or classes that they give."""
    if guess.shape == logits.shape and guess.numel() > len(logits):
        guess = guess.float().argmax(1)
    if guess.numel() != len(logits):
        return False
    if logits.numel() == len(logits):
        return bool((guess.flatten()[logits.flatten().argsort()].float().diff() >= 0).all())
    return bool((guess.flatten() == logits.argmax(1)).all())


def _tensors(tree: Any, place: Place = ()) -> Iterator[tuple[Place, Tensor]]:
    """Yield a batch's tensors, each with its place."""
    if isinstance(tree, Tensor):
        yield place, tree
    elif isinstance(tree, Mapping | list | tuple):
        for key, part in tree.items() if isinstance(tree, Mapping) else enumerate(tree):
            yield from _tensors(part, (*place, key))
    elif not place:
        yield from _tensors(getattr(tree, "__dict__", {}))
