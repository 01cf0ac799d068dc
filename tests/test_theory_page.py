"""docs/theory.md names functions and tests that exist."""

import ast
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGE = (ROOT / "docs/theory.md").read_text(encoding="utf-8")


def functions_in(path):
    tree = ast.parse(path.read_text(encoding="utf-8"))
    return {node.name for node in tree.body if isinstance(node, ast.FunctionDef)}


@pytest.mark.parametrize("name", sorted(set(re.findall(r"`(\w+\.[^`]+)`", PAGE))))
def test_the_function_exists(name):
    *module, function = name.split(".")
    assert function in functions_in(ROOT.joinpath("src/infocurve", *module).with_suffix(".py"))


@pytest.mark.parametrize("name", sorted(set(re.findall(r"`([\w/.]+::\w+)`", PAGE))))
def test_the_test_exists(name):
    file, test = name.split("::")
    assert test in functions_in(ROOT / "tests" / file)


def test_each_item_has_a_function_and_a_test_or_a_reason():
    rows = [row for row in PAGE.splitlines() if re.match(r"\| (Eq|Thm|Prop|Cor|Def|Lemma)", row)]
    assert rows
    assert [row for row in rows if "::test_" not in row and "| None" not in row] == []
