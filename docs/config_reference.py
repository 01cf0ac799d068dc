"""Write the reference at the end of config.md, from the docstrings of the config's classes and their keys."""

import ast
import inspect
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import yaml
from pydantic import BaseModel
from pydantic.fields import FieldInfo

from infocurve.config.messages import sections_in
from infocurve.config.schema import Classification, Regression, Settings, TeacherStudent

PAGE = Path(__file__).with_name("config.md")
MARK = "<!-- The rest is written by `python docs/config_reference.py`. Edit the docstrings instead. -->\n"

_EXPERIMENTS = Classification, TeacherStudent, Regression
Section = type[BaseModel]


def page() -> str:
    shipped = yaml.safe_load((PAGE.parents[1] / "config/config.yaml").read_bytes())
    blocks = [
        *_tables("The top level", [Settings], shipped),
        *_tables("A classifier's experiment", [Classification], whose="a classifier"),
        *_tables("A student's experiment", [TeacherStudent], whose="a student"),
        *_tables("A regression's experiment", [Regression], whose="a regression"),
    ]
    return PAGE.read_text(encoding="utf-8").partition(MARK)[0] + MARK + "\n" + "\n\n".join(blocks) + "\n"


def _tables(
    title: str, sections: list[Section], shipped: Any = None, whose: str = "", prefix: str = ""
) -> Iterator[str]:
    """Yield a heading, the kinds if there are several, and the keys. Then the same for each part.

    `prefix` is the path from the experiment to these keys, such as `training.`.
    """
    yield f"### {title}"
    keys: dict[tuple[str, str, str], list[str]] = defaultdict(list)
    parts: dict[str, list[Section]] = {}
    for section in sections:
        for key, field, text, default in _keys(section, shipped):
            keys[prefix + key, default, text] += _kinds(section)
            inner = list(sections_in(field.annotation))
            if len(inner) > 1 or (inner and whose and section in _EXPERIMENTS):
                parts[key] = inner
    if len(sections) > 1:
        kinds = ([", ".join(_kinds(each)), _one_line(each.__doc__ or "")] for each in sections)
        if described := [row for row in kinds if row[1]]:
            yield _table(["`kind`", "Meaning"], described)
        rows = [[f"`{key}`", ", ".join(own), *rest] for (key, *rest), own in keys.items()]
        yield _table(["Key", "For", "Default", "Meaning"], rows)
    else:
        yield _table(["Key", "Default", "Meaning"], [[f"`{key}`", *rest] for key, *rest in keys])
    for key, inner in parts.items():
        yield from _tables(f"`{key}`, for {whose}", inner, whose=whose, prefix=f"{prefix}{key}.")


def _keys(section: Section, shipped: Any = None) -> Iterator[tuple[str, FieldInfo, str, str]]:
    """Yield each key, its field, meaning and default. A part that has no table of its own is dotted."""
    for key, field in section.model_fields.items():
        if not (text := description(section, key)):
            continue
        if choices := _choices(field.annotation):
            text += f" One of {', '.join(choices)}."
        text += "".join(f" At most {each.le:,}." for each in field.metadata if getattr(each, "le", 0) > 1)
        inner = list(sections_in(field.annotation))
        given = (shipped or {}).get(key, None if field.default_factory else field.default)
        yield key, field, text, _default(given, field.is_required() and key not in (shipped or {}))
        if len(inner) == 1 and section not in _EXPERIMENTS:
            for name, *rest in _keys(inner[0], (shipped or {}).get(key)):
                yield f"{key}.{name}", *rest


def description(section: Section, key: str) -> str:
    owners = (each for each in section.__mro__ if each.__module__.startswith("infocurve."))
    return next((_docstrings(each)[key] for each in owners if key in _docstrings(each)), "")


@cache
def _docstrings(owner: type) -> dict[str, str]:
    found = {}
    for statements in pairwise(ast.parse(inspect.getsource(owner)).body[0].body):
        match statements:
            case ast.AnnAssign(target=ast.Name(id=key)), ast.Expr(value=ast.Constant(value=str(text))):
                found[key] = _one_line(text)
    return found


def _kinds(section: Section) -> list[str]:
    kind = section.model_fields.get("kind")
    return (_choices(kind.annotation) or ["`module:name`"]) if kind else []


def _choices(annotation: Any) -> list[str]:
    if get_origin(annotation) is Literal:
        return [f"`{each}`" for each in get_args(annotation)]
    return [choice for each in get_args(annotation) for choice in _choices(each)]


def _default(value: Any, required: bool) -> str:
    value = getattr(value, "kind", None) if isinstance(value, BaseModel) else value
    if required or value is None or value == [] or isinstance(value, dict):
        return "required" * required
    plain = list(value) if isinstance(value, tuple) else value
    return f"`{yaml.safe_dump(plain, default_flow_style=True).splitlines()[0]}`"


def _one_line(text: str) -> str:
    return " ".join(text.split()).replace("|", r"\|")


def _table(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
