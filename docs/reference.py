"""Write the reference pages from the code's docstrings: `python -m docs.reference`."""

import ast
import inspect
import json
import re
from collections.abc import Iterator
from functools import cache, cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from pydantic.fields import FieldInfo

import ogfcloud
from ogfcloud.commands.compare import Comparison
from ogfcloud.commands.cross_validate import CrossValidation
from ogfcloud.config.analyses import ANALYSES, settings_of
from ogfcloud.config.base import Settings
from ogfcloud.config.files import VectorFile
from ogfcloud.config.study import Config
from ogfcloud.sources import SOURCES
from ogfcloud.sources.base import Source

INTRODUCTION = """\
# The study file

<!-- Written by `python -m docs.reference` from the docstrings of the settings. -->

A study is one YAML file. The smallest names `output`, `grid`, `parcels` and `layers`. Relative
paths start at the file's folder, an unknown or repeated key is an error, and a lone value stands
for a list of one. A key with nothing after it at the top level has its default. Values are read as
typed: the label `no` or `010` is text, and numbers are decimal.
"""
API = """\
# Python reference

<!-- Written by `python -m docs.reference` from the docstrings. -->

[In a notebook](python.md) shows these at work. `help` also gives their examples and references.
"""
_INTERNAL = {"Result.all", "Result.latest", "Study.from_submission"}


def study_file() -> str:
    """The page of the settings."""
    shown: dict[type[Settings], str] = {}
    parts = [INTRODUCTION, "## Top level\n", *_tables("", Config, shown)]
    for name, source in SOURCES.used(()).items():
        key = f"layers.NAME (source: {name})"
        parts += [f"## `{key}`\n", *_tables(key, source, shown)]
    parts += ["## A vector file\n", *_tables("", VectorFile, shown)]
    return "\n".join(parts)


def _tables(key: str, settings: type[Settings], shown: dict[type[Settings], str]) -> Iterator[str]:
    """A block's table, then those of the blocks in it. `shown` has the key of each so far."""
    rows, blocks = [], {}
    for name, field in settings.model_fields.items():
        if name == "source" or not field.repr:
            continue
        kind = settings_of(tuple(ANALYSES.used(()))) if name == "analyses" else field.annotation
        inner = [t for t in _types(kind) if _is_block(t)]
        about = field.description or _docstring(settings, name)
        meaning = about or (inner[0].__doc__ if inner else "") or ""
        if VectorFile in inner:
            inner, meaning = [], f"{meaning} It takes the keys of [a vector file](#a-vector-file)."
        elif inner and inner[0] in shown:
            same = shown[inner[0]]
            inner, meaning = [], f"{meaning} Its keys are those of `{same}`."
        meaning = _one_line(meaning) + _choices(field, about) + _most(field)
        rows.append(f"| `{name}` | {_default(field)} | {meaning} |")
        blocks |= {f"{key}.{name}".lstrip("."): inner} if inner else {}
    head = ["| Key | Default | Meaning |", "|---|---|---|"]
    yield "\n".join([*head, *rows] if rows else ["It has no keys."]) + "\n"
    for inner_key, forms in blocks.items():
        yield f"## `{inner_key}`\n"
        for form in forms:
            shown[form] = inner_key
            yield from [f"{form.__doc__}\n"] * (len(forms) > 1)
            yield from _tables(inner_key, form, shown)


def _docstring(settings: type[Settings], key: str) -> str:
    """What stands below a key. Pydantic can read that too, but would slow every command down."""
    made = hasattr(settings, "kinds")  # the block of the analyses, which has no source of its own
    kinds = [*settings.kinds.values(), *settings.__bases__] if made else [settings]
    owners = (owner for kind in kinds for owner in kind.__mro__)
    return _docstrings(next(one for one in owners if key in inspect.get_annotations(one))).get(
        key, ""
    )


@cache
def _docstrings(owner: type) -> dict[str, str]:
    found = {}
    for pair in pairwise(ast.parse(inspect.getsource(owner)).body[0].body):
        match pair:
            case ast.AnnAssign(target=ast.Name(key)), ast.Expr(ast.Constant(str(text))):
                found[key] = text
    return found


def _types(annotation: Any) -> Iterator[Any]:
    yield annotation
    for argument in get_args(annotation):
        yield from _types(argument)


def _is_block(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, Settings) and kind is not Source


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    if isinstance(field.default, Settings) or field.default in (None, (), {}, ""):
        return ""
    text = json.dumps(field.default, default=str).replace('"', "")
    return f"`{text}`" if len(text) < 100 else "As described"


def _most(field: FieldInfo) -> str:
    limits = [one.le for one in field.metadata if getattr(one, "le", 0) > 1]
    return f" At most {limits[0]:{',' if limits[0] >= 10_000 else ''}}." if limits else ""


def _choices(field: FieldInfo, about: str) -> str:
    words = [w for t in _types(field.annotation) if get_origin(t) is Literal for w in get_args(t)]
    unnamed = any(f"`{word}`" not in about for word in words)
    return f" Choices: {', '.join(f'`{word}`' for word in words)}." if unnamed else ""


def _one_line(text: str) -> str:
    return " ".join(text.split()).replace("|", r"\|").replace("``", "`")


def python_api() -> str:
    """The page of all that `ogfcloud` exports, and of what its functions return."""
    parts = [API]
    for thing in [
        *(getattr(ogfcloud, name) for name in ogfcloud.__all__),
        Comparison,
        CrossValidation,
    ]:
        name = thing.__name__
        exported = name in ogfcloud.__all__ and thing is not ogfcloud.InputError
        call = f"`ogfcloud.{name}{_call(thing)}`\n\n" if exported else ""
        parts.append(f"## `{name}`\n\n{call}{_prose(thing)}")
        for key, member in vars(thing).items() if inspect.isclass(thing) else ():
            is_value = isinstance(member, property | cached_property)
            ours = callable(getattr(thing, key)) and not key.startswith("set_")  # by scikit-learn
            if (is_value or ours) and not key.startswith("_") and f"{name}.{key}" not in _INTERNAL:
                member = member if is_value else getattr(thing, key)
                parts.append(f"**`{key}{'' if is_value else _call(member)}`** {_prose(member)}")
    return "\n".join(parts)


def _call(function: Any) -> str:
    """A signature without its annotations."""
    given = inspect.signature(function).parameters.values()
    bare = [one.replace(annotation=one.empty) for one in given if one.name != "self"]
    return str(inspect.Signature(bare))


def _prose(thing: Any) -> str:
    """A docstring's text, with its parameters, attributes and returned values as lists."""
    text, *sections = re.split(r"^(\w+)\n-+\n", inspect.getdoc(thing) or "", flags=re.MULTILINE)
    parts = [_one_line(paragraph) for paragraph in text.strip().split("\n\n")]
    for title, body in zip(sections[::2], sections[1::2], strict=True):
        if title in ("Parameters", "Attributes", "Returns"):
            entries = re.findall(r"^(\S.*?)(?: : .*)?\n((?: .*\n?)+)", body, re.MULTILINE)
            lines = [f"- `{name}`: {_one_line(about)}" for name, about in entries]
            parts += [f"{title}:\n\n" + "\n".join(lines)] if lines else []
    return "\n\n".join(parts) + "\n"


PAGES = {
    Path(__file__).with_name("study-file.md"): study_file,
    Path(__file__).with_name("python-api.md"): python_api,
}

if __name__ == "__main__":
    for page, render in PAGES.items():
        page.write_text(render(), encoding="utf-8")
