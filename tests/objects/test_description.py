"""A description changes with any value within reach, and with nothing else."""

import json
import os
import random
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from infocurve import InputError
from infocurve.objects.description import describe
from infocurve.settings.user_code import resolve
from infocurve.storage.digests import digest

HEAD = """
import collections, dataclasses, datetime, decimal, enum, functools, itertools, logging, os
import pathlib, re, threading, types, weakref
import numpy as np, pandas as pd, pyarrow as pa, scipy.sparse, scipy.stats, torch
from os import environ
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeRegressor
N = int(os.environ["NUMBER"])
Pair = collections.namedtuple("Pair", "a b")
@dataclasses.dataclass(slots=True, frozen=True)
class Slots:
    a: object
class Plain:
    def __init__(self, a): self.a, self._lock, self.log = a, threading.Lock(), logging.getLogger("a")
    def method(self): return environ["HOME"], __file__
class Forgetful(Plain):
    def __getstate__(self): return {}
class Layer(torch.nn.Linear):
    def __init__(self, a):
        super().__init__(1, 1); self._a = a
        self.weight.data.fill_(1); self.bias.data.fill_(1)
def cached(a):
    box = [a]
    (function := functools.lru_cache(8)(lambda: box.pop()))()
    return function
def with_attribute(holder, a):
    holder.a = a
    return holder
"""
# Each is another value for another N.
LEAVES = [
    "N",
    "N + 1e-12 if N == 1 else 1.0",
    "str(N)",
    "[1, 1.0][N - 1]",
    "[None, []][N - 1]",
    "[*range(99), N]",
    "{'a', 'b', 'c', str(N)}",
    "frozenset({('a', 'b'), ('c', N)})",
    "{(0, N): 0}",
    "dict.fromkeys(['ab', 'ba'][N - 1])",
    "np.array([0, N])",
    "np.zeros(2, ['i4', 'f4'][N - 1])",
    "np.array(['a', N], object)",
    "np.ma.masked_equal([1, 2], N, copy=True)",
    "np.random.default_rng(N)",
    "torch.Generator().manual_seed(N)",
    "torch.tensor([0.0, N]).to_sparse()",
    "torch.nn.Dropout(N / 9)",
    "torch.distributions.Beta(1.0, float(N))",
    "[torch.relu, torch.tanh][N - 1]",
    "[lambda x: x, lambda x: -x][N - 1]",
    "eval(f'lambda x: x + {N}')",
    "pd.Series([1.0, N], ['a', 'b'])",
    "pd.DataFrame({'a': ['x', str(N)], 'b': [0, 1]})",
    "pd.Categorical(['x', str(N)])",
    "pa.table({'a': [N]})",
    "scipy.sparse.csr_array([[0, N]])",
    "scipy.stats.norm(N)",
    "StandardScaler().fit([[0], [N]])",
    "DecisionTreeRegressor(random_state=0).fit([[0], [1]], [0, N])",
    "decimal.Decimal(N)",
    "datetime.date(2000, 1, N)",
    "pathlib.Path(str(N))",
    "re.compile(str(N))",
    "enum.Enum('E', 'a b')(N)",
    "(each for each in range(N))",
    "itertools.count(N)",
]
# Each holds X. GLOBAL is a new global that is X.
HOLDERS = [
    "[0, X]",
    "(X,)",
    "{'a': X}",
    "{3: X, None: 0}",
    "collections.deque([X])",
    "collections.OrderedDict(a=X)",
    "collections.defaultdict(lambda a=X: a)",
    "types.MappingProxyType({'a': X})",
    "types.SimpleNamespace(a=X)",
    "Pair(0, X)",
    "Slots(X)",
    "Plain(X)",
    "Plain(X).method",
    "Forgetful(X)",
    "Layer(X)",
    "(lambda a: lambda: a)(X)",
    "(lambda *, a=X: a)",
    "(lambda: GLOBAL)",
    "torch.no_grad()(lambda: GLOBAL)",
    "type('Made', (), {'a': property(lambda self: GLOBAL)})()",
    "type('Made', (), {'a': X})",
    "functools.partial(print, X)",
    "cached(X)",
    "with_attribute(torch.zeros(1), X)",
    "with_attribute(StandardScaler(), X)",
    "pd.Series({'a': [X]})",
]


def programs(count):
    """Return a module, whose `VALUES` are each a leaf in a few holders that are drawn at random."""
    chance, lines = random.Random(0), []
    for number in range(count):
        value = LEAVES[number % len(LEAVES)]
        for depth, holder in enumerate(
            [HOLDERS[number % len(HOLDERS)], *chance.choices(HOLDERS, k=number % 4)]
        ):
            lines.append(f"g{number}_{depth} = {value}")
            value = holder.replace("GLOBAL", f"g{number}_{depth}").replace("X", f"g{number}_{depth}")
        lines.append(f"VALUES.append({value})")
    return HEAD + "VALUES = []\n" + "\n".join(lines)


def test_a_nested_value_changes_the_description_and_another_process_does_not(tmp_path):
    def digests(folder, number, hash_seed):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "nested.py").write_text(programs(300))
        environment = os.environ | {"NUMBER": str(number), "PYTHONHASHSEED": str(hash_seed), "NOISE": folder}
        return json.loads(
            subprocess.check_output([sys.executable, __file__], cwd=tmp_path / folder, env=environment)
        )

    first, again, changed = digests("a", 1, 1), digests("b", 1, 2), digests("c", 2, 1)
    assert [number for number in range(300) if first[number] != again[number]] == []
    assert [number for number in range(300) if first[number] == changed[number]] == []


class Holder:
    def __init__(self, held):
        self.tables = {"a": [held]}


class LeavesItOut(Holder):
    def __getstate__(self):
        return {}


def test_what_gives_no_account_of_itself_is_refused_by_name_unless_its_holder_leaves_it_out():
    with Path(__file__).open() as file:
        for held, kind in (sqlite3.connect(":memory:"), "sqlite3.Connection"), (file, "_io.TextIOWrapper"):
            with pytest.raises(InputError, match=rf"loss\.tables\['a'\]\[0\] is a {kind}.*__getstate__"):
                describe({"loss": Holder(held)})
            assert describe({"loss": LeavesItOut(held)}) != describe({"loss": LeavesItOut([held, 1])})


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "wrap",
    [torch.jit.script, torch.compile, torch.nn.utils.parametrizations.weight_norm, torch.nn.DataParallel],
)
def test_a_wrapped_layer_is_described_by_its_weights(wrap):
    def described(bias):
        torch.manual_seed(0)
        layer = torch.nn.Linear(2, 2)
        layer.bias.data.fill_(bias)
        return describe({"model": wrap(layer)})

    first, again, changed = described(1), described(1), described(2)
    steady = {path for path in first if first[path] == again.get(path)}
    assert any(first[path] != changed.get(path) for path in steady)


if __name__ == "__main__":
    print(json.dumps([digest(describe({"value": value})) for value in resolve("nested:VALUES")]))
