"""An edit counts for a job if, and as far as we can tell only if, the job may use what was edited."""

import ast

import pytest
from hypothesis import given
from hypothesis import strategies as st

from infocurve.settings.used_code import digests_of_used_code

MODEL = "from torch import nn\nWIDTH = 8\ndef net():\n    return nn.Linear(2, WIDTH).eval()\n"


def digests(**modules):
    return digests_of_used_code({name: ast.parse(text) for name, text in modules.items()}, ["net"])


@pytest.mark.parametrize(
    "added",
    [
        "def rank(model): return 1",
        "import torch\n@torch.no_grad()\ndef rank(model, below=1e-3): return getattr(model, 'rank')",
        "import numpy as np\nLIMIT = 2 * WIDTH\ndef half(x): return x / LIMIT\ndef rank(x): return half(x)",
    ],
)
def test_a_measurement_beside_the_model_does_not_count(added):
    assert digests(mine=MODEL + added) == digests(mine=MODEL)


@pytest.mark.parametrize(
    "added",
    [
        "WIDTH = 9",
        "import a_patch",
        "from math import *",
        "nn.Linear.bias = None",
        "ANYTHING = nn.patch()",
        "@register\ndef other(): pass",
        "def other(x=nn.patch()): pass",
        "def __getattr__(name): pass",
        "class Other(Registered): pass",
    ],
)
def test_whatever_may_have_an_effect_counts(added):
    assert digests(mine=MODEL + added) != digests(mine=MODEL)


@pytest.mark.parametrize(
    "use",
    [
        "helpers.relu_2",
        "find('helpers:relu_2')",
        "getattr(helpers, 'relu_%d' % 2)",
        "vars(helpers)['relu_%d' % 2]",
        "helpers.__dict__['relu_%d' % 2]",
        "eval('helpers.relu_%d' % 2)",
        "pick('relu_%d' % 2)(helpers)",
    ],
)
def test_a_function_of_another_module_counts_however_it_is_found(use):
    mine = f"import helpers\nfrom operator import attrgetter as pick\ndef net(): return {use}"
    before, after = (digests(mine=mine, helpers=f"def relu_2(): return {n}") for n in (1, 2))
    assert before != after


@given(st.lists(st.sets(st.integers(0, 7), max_size=2), min_size=8, max_size=8), st.integers(0, 7))
def test_an_edit_counts_exactly_if_running_the_code_shows_it(calls, edited):
    def source(change):
        lines = ["def net(): return f0()"]
        for number, called in enumerate(calls):
            terms = [str(change * (number == edited)), *(f"f{each}()" for each in called if each > number)]
            lines.append(f"def f{number}(): return {' + '.join(terms)}")
        return "\n".join(lines)

    def result(text):
        exec(text, scope := {})
        return scope["net"]()

    before, after = source(0), source(1)
    assert (digests(mine=before) == digests(mine=after)) == (result(before) == result(after))
