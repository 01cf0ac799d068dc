"""The experiments that differ in one setting alone, and so can be compared."""

import json
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from infocurve.studies.verdicts import AnyRuns


def alike_but_for(key: str, everything: Sequence[AnyRuns]) -> list[list[AnyRuns]]:
    """Group the runs whose experiments have the same settings, apart from this dotted key of the config."""
    groups = defaultdict(list)
    for runs in everything:
        others = _without(json.loads(runs.setting["settings"]), key.split("."))
        groups[json.dumps(others, sort_keys=True)].append(runs)
    return list(groups.values())


def _without(tree: Any, path: list[str]) -> Any:
    """Return the tree, less the value at this path.

    >>> _without({"a": {"b": 1, "c": 2}}, ["a", "b"])
    {'a': {'c': 2}}
    """
    head, *rest = path
    if not isinstance(tree, dict) or head not in tree:
        return tree
    if rest:
        return tree | {head: _without(tree[head], rest)}
    return {key: value for key, value in tree.items() if key != head}
