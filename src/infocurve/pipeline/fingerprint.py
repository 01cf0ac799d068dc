"""A hash of the code that a job really uses: its script, and what that imports, found without running it.

Only the syntax tree counts. Comments, docstrings, layout and file times can change, and nothing reruns.
"""

import ast
import hashlib
from collections.abc import Iterator
from functools import cache
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path

from infocurve.errors import InputError

_SOURCE_ROOT = Path(__file__).parents[2]


@cache
def fingerprint(script: Path, *references: str) -> str:
    """`references` are the `module:function` names that the job's spec holds."""
    modules = {reference.split(":")[0] for reference in references}
    digests = {"": _parse(script, "")[0]}
    pending = [(name, _SOURCE_ROOT) for name in _parse(script, "")[1]]
    pending += [(name, root_of(name)) for name in modules]
    while pending:
        name, root = pending.pop()
        root = _SOURCE_ROOT if name.split(".")[0] == "infocurve" else root
        if name not in digests and (file := _source(name, root)):
            package = name if file.name == "__init__.py" else name.rpartition(".")[0]
            digests[name], imports = _parse(file, package)
            # Among installed libraries, a module's neighbours are not its author's code.
            installed = root.name in {"site-packages", "dist-packages"}
            pending += [(each, root) for each in imports if not installed or each.startswith("infocurve.")]
    return hashlib.sha256(repr(sorted(digests.items())).encode()).hexdigest()[:16]


def root_of(module: str) -> Path:
    """The folder on the import path, or the working folder, that holds `module`."""
    top = module.split(".")[0]
    spec = find_spec(top) or PathFinder.find_spec(top, [str(Path.cwd())])
    if spec is None:
        raise InputError(f"no module named {top} is installed, or is in the working folder.")
    return Path(next(iter(spec.submodule_search_locations or [spec.origin or ""]))).parent


def _source(module: str, root: Path) -> Path | None:
    stem = root.joinpath(*module.split("."))
    return next((file for file in (stem.with_suffix(".py"), stem / "__init__.py") if file.is_file()), None)


@cache
def _parse(file: Path, package: str) -> tuple[str, tuple[str, ...]]:
    """The file's digest, and every name that it might import as a module."""
    try:
        tree = ast.parse(file.read_bytes())
    except SyntaxError as error:
        raise InputError(f"{file}, line {error.lineno}: {error.msg}.") from error
    for node in ast.walk(tree):
        if (
            isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef)
            and ast.get_docstring(node) is not None
        ):
            del node.body[0]
    return hashlib.sha256(ast.unparse(tree).encode()).hexdigest(), tuple(_imports(tree, package))


def _imports(tree: ast.AST, package: str) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            above = package.rsplit(".", node.level - 1)[0] if node.level else ""
            module = ".".join(filter(None, [above, node.module]))
            yield module
            yield from (f"{module}.{alias.name}" for alias in node.names)
